import { STATUS_CODES } from 'node:http';

const statusLines: string[] = [];

/** A reply's head, and `body` behind it. `fields` are names and values in turn. */
export function withHead(status: number, fields: readonly string[], body: Uint8Array): Buffer {
  statusLines[status] ??= `HTTP/1.1 ${status} ${STATUS_CODES[status] ?? ''}\r\n`;
  const statusLine = statusLines[status];
  let length = statusLine.length + 2 + body.length;
  for (const text of fields) length += text.length + 2;

  // Joining so many short strings, and encoding the result, would cost twice what spelling them out does.
  const whole = Buffer.allocUnsafe(length);
  let at = spell(whole, 0, statusLine);
  for (let index = 0; index < fields.length; index++)
    at = spell(whole, spell(whole, at, fields[index] as string), index % 2 === 0 ? ': ' : '\r\n');
  whole.set(body, spell(whole, at, '\r\n'));
  return whole;
}

function spell(target: Buffer, at: number, text: string): number {
  for (let index = 0; index < text.length; index++) target[at + index] = text.charCodeAt(index);
  return at + text.length;
}
