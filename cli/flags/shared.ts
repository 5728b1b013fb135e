/** The value parsers and the flags that several commands share. */
import { type Command, InvalidArgumentError, Option } from 'commander';
import { LOOPBACK } from '../local/listen.ts';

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

export interface ServerOptions {
  readonly host: string;
  readonly port: number;
  readonly corsOrigin?: readonly string[];
}

/** The flags of a command that opens a local HTTP port. */
export function serverOptions(command: Command, defaultPort: number): Command {
  return command
    .option('--port <port>', 'the port to listen on; 0 picks a free one', port, defaultPort)
    .option(
      '--host <address>',
      'the address to listen on; anyone who can reach it may call the API',
      LOOPBACK,
    )
    .option('--cors-origin <origin>', 'let pages from this origin call the API; may be repeated', addOrigin);
}

/** Fires at the first signal to stop. A second Ctrl-C ends the process at once. */
export function stopSignal(): AbortSignal {
  const stopper = new AbortController();
  for (const name of ['SIGINT', 'SIGTERM', 'SIGHUP']) process.once(name, () => stopper.abort());
  return stopper.signal;
}

function addOrigin(text: string, origins: readonly string[] = []): string[] {
  const origin = text.replace(/\/$/, '');
  if (!/^(\*|https?:\/\/[^/]+)$/.test(origin)) {
    throw new InvalidArgumentError('An origin is a scheme, host and port, such as http://localhost:5173.');
  }
  return [...origins, origin];
}
