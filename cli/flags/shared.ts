/** The value parsers and the flags that several commands share. */
import { type Command, InvalidArgumentError, Option } from 'commander';

export function collect(value: string, earlier: readonly string[] = []): string[] {
  return [...earlier, value];
}

export function wholeNumber(text: string): number {
  if (/^\d{1,9}$/.test(text)) return Number(text);
  throw new InvalidArgumentError('It must be a whole number.');
}

export function port(text: string): number {
  if (wholeNumber(text) <= 65_535) return Number(text);
  throw new InvalidArgumentError('It must be from 0 to 65535.');
}

export function yesOrNo(text: string): boolean {
  if (/^(?:true|on|1|false|off|0)$/i.test(text)) return /^(?:true|on|1)$/i.test(text);
  throw new InvalidArgumentError('It must be true or false.');
}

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
