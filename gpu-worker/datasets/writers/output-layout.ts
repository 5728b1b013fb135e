import type { Signature, TensorSpec } from '../../tensor/signature.ts';
import { instanceShape, instanceSize } from '../../tensor/values.ts';
import { foldName } from '../columns.ts';
import { HIVE_DELIMITER } from '../csv/sniff.ts';
import type { SplitOptions } from '../cut.ts';
import type { OutputLayout } from '../layout.ts';
import type { OpenDataset } from '../open-dataset.ts';
import { signatureFor } from '../read-shard.ts';
import { TABLE_NAME } from '../split-text.ts';

/** Spreadsheets stop at 16,384 columns. A wider output goes in one cell. */
const MAX_SPREAD_COLUMNS = 4096;

/** The outputs that results hold: those that `model.yaml` lists, or else all. */
export function wantedOutputs(
  { outputs }: Signature,
  config: SplitOptions['servable']['config'],
): readonly TensorSpec[] {
  const listed = outputs.filter(({ name }) => config.outputs?.includes(name));
  return listed.length > 0 ? listed : outputs;
}

/** An output never takes the name of a carried or partition column, such as the true `y` beside the predicted one. */
export function distinctName(name: string, carried: readonly string[]): string {
  return carried.some((other) => foldName(other) === foldName(name))
    ? distinctName(`${name}_predicted`, carried)
    : name;
}

/** Tables give tables, a request gives a response, and all else gives JSON Lines. */
export function chooseOutput(dataset: OpenDataset, options: SplitOptions): OutputLayout {
  const { input, name, fromSpreadsheet = false } = dataset;
  if (input.format === 'parquet' || input.format === 'pb') return { output: input.format };
  if (input.format !== 'csv' && !(input.format === 'text' && TABLE_NAME.test(name)))
    return { output: 'jsonl' };

  const { config } = options.servable;
  const table = input.format === 'csv' ? input : undefined;
  const carried = table?.columns.carried.map((column) => table.columns.names[column] as string) ?? [];
  const numbered = carried.length === 0;
  const leading = numbered ? ['record'] : carried;
  const signature = signatureFor(dataset, options);
  const outputs = wantedOutputs(signature, config).map((spec) => {
    // Only where rows are independent is the first axis known to be the records'.
    const size = options.servable.batched.has(signature.name) ? (instanceSize(spec) ?? 1) : 1;
    return {
      name: spec.name,
      width: size < 1 || size > MAX_SPREAD_COLUMNS ? 1 : size,
      open: instanceShape(spec)?.includes(-1) || undefined,
    };
  });
  const header = outputs.flatMap(({ name: output, width }) =>
    Array.from({ length: width }, (_, index) =>
      distinctName(width === 1 ? output : `${output}_${index}`, [
        ...leading,
        ...Object.keys(options.partitions ?? {}),
      ]),
    ),
  );
  const delimiter = table?.dialect.delimiter ?? (/\.csv$/i.test(name) ? ',' : '\t');
  const style = {
    delimiter: delimiter === ' ' || delimiter === HIVE_DELIMITER ? ',' : delimiter,
    decimal: table?.dialect.decimal ?? '.',
    byteOrderMark: fromSpreadsheet,
    escapeFormulas: config.batch?.escape_formulas ?? true,
    numbered,
    outputs,
    header: [...leading, ...header],
  };
  return { output: 'csv', style };
}
