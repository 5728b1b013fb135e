/** The flags for a Hugging Face repository, which has no model.yaml to hold its settings. */
import { type Command, Option } from 'commander';
import { invalid } from '../../contracts/errors.ts';

export interface HubOptions {
  readonly trustRemoteCode?: boolean;
  readonly settings?: string;
  readonly precision?: 'int8';
  readonly export?: boolean;
}

export const MODEL_HELP = 'a folder, a file, an s3:// URL or hf://ORG/NAME[@REVISION][:FILE]';

export function hubOptions(command: Command): Command {
  const precision = new Option('--precision <type>', 'quantize the export, and print how its answers change');
  return command
    .option('--trust-remote-code', "run a Hugging Face repository's own Python code")
    .option('--settings <file>', 'a model.yaml for a Hugging Face repository')
    .addOption(precision.choices(['int8']).conflicts('export'))
    .option('--no-export', 'serve the model in Python, and not as an export to ONNX');
}

/** The given flags, as words of a command. */
export function hubFlags(options: HubOptions): string[] {
  return givenFlags(options).flatMap(({ words }) => words);
}

/** For a command that names no Hugging Face repository. */
export function refuseHubOptions(options: HubOptions): void {
  const [given] = givenFlags(options);
  if (given === undefined) return;
  throw invalid(
    `${given.words[0]} is for hf:// names, and for Hugging Face repositories that have no model.yaml. ` +
      `For any other model, ${given.remedy}.`,
  );
}

interface GivenFlag {
  readonly words: readonly string[];
  /** How to say the same of a model that has a model.yaml. */
  readonly remedy: string;
}

function givenFlags({ trustRemoteCode, settings, precision, export: exports }: HubOptions): GivenFlag[] {
  const set = (yaml: string): string => `set "${yaml}" in its model.yaml`;
  return [
    trustRemoteCode && { words: ['--trust-remote-code'], remedy: set('load: {run_code: true}') },
    settings !== undefined && {
      words: ['--settings', settings],
      remedy: 'put the file in its folder, as model.yaml',
    },
    precision && { words: ['--precision', precision], remedy: `${set('precision: int8')}, and push it` },
    exports === false && { words: ['--no-export'], remedy: set('export: false') },
  ].filter((given) => typeof given === 'object');
}
