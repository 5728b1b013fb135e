/** Parsers for commander's options. */
import { InvalidArgumentError } from 'commander';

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
