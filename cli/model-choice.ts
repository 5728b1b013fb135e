import { type Command, InvalidArgumentError, Option } from 'commander';

export interface ModelChoiceOptions {
  readonly modelVersion?: number;
  readonly label?: string;
  readonly signature?: string;
}

/** Adds the flags that choose what scores a data set. */
export function modelChoiceOptions(command: Command): Command {
  return command
    .addOption(
      new Option('--model-version <number>', 'the version (default: the one that unlabelled calls get)')
        .argParser(parseVersion)
        .conflicts('label'),
    )
    .option('--label <label>', 'the version with this label')
    .option('--signature <name>', "the signature (default: the model's own default)");
}

function parseVersion(text: string): number {
  if (/^\d+$/.test(text) && Number.isSafeInteger(Number(text))) return Number(text);
  throw new InvalidArgumentError('A version is a whole number. For a label, use --label.');
}
