import { kindOf, messageOf, quote, TensorlaneError } from '../../../contracts/errors.ts';
import { decodeLeniently } from '../../config/text-format/parse.ts';
import type { ConfigMessage } from '../../config/triton/triton-config.ts';
import { elementCount } from '../../tensor/tensor.ts';
import type { Contract } from './contract.ts';
import type { ReadModelFile } from './warm-up.ts';

type Labels = Readonly<Record<string, readonly string[]>>;

/** Each output's class names, from its `label_filename`. A blank line is a class with no name. */
export async function readLabels({ output = [] }: ConfigMessage, readFile: ReadModelFile): Promise<Labels> {
  const labels: [string, string[]][] = [];
  for (const { name = '', label_filename: file } of output) {
    if (!file) continue;
    try {
      const text = decodeLeniently(await readFile(file)).trimEnd();
      if (text.includes('\ufffd')) throw new TensorlaneError('invalid', 'it is not UTF-8. Save it as UTF-8');
      labels.push([name, text ? text.split(/\r\n|\r|\n/).map((line) => line.trim()) : []]);
    } catch (cause) {
      const kind = kindOf(cause) === 'not-found' ? 'invalid' : kindOf(cause);
      const problem = `config.pbtxt: cannot read label_filename ${quote(file)}: ${messageOf(cause)}`;
      throw new TensorlaneError(kind, problem, { cause });
    }
  }
  return Object.fromEntries(labels);
}

/** A heading, or a "background" line that the model lacks, shifts every name by one. The count gives it away. */
export function miscounted(labels: Labels, { outputs, batched }: Contract): string[] {
  return Object.entries(labels).flatMap(([output, { length }]) => {
    const row = outputs.find(({ name }) => name === output)?.shape?.slice(batched ? 1 : 0);
    const classes = row?.at(-1);
    const file = `the label file of output ${quote(output)}`;
    if (length === 0) return [`${file} is empty`];
    if (row === undefined || classes === undefined || classes === -1) return [];
    if (length === classes || length === elementCount(row)) return [];
    return [`${file} has ${length} lines for ${classes} classes. Its first line names class 0`];
  });
}
