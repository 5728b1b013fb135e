import { printable } from '../terminal-text.ts';

/** A command's result, on stdout. */
export function say(sentence: string): void {
  process.stdout.write(`${printable(sentence)}\n`);
}

/** A step on the way there, or a warning, on stderr. */
export function tell(line: string): void {
  process.stderr.write(`${printable(line)}\n`);
}
