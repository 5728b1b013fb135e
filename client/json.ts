/** JSON as TensorFlow Serving speaks it: with NaN, the infinities and whole 64-bit integers. */

const UNUSUAL = String.raw`NaN|-?Infinity|-?(?<![\d.eE])\d{16,}(?![\d.eE])`;
const HAS_UNUSUAL = new RegExp(UNUSUAL);
const STRING_OR_UNUSUAL = new RegExp(String.raw`"[^"\\]*(?:\\.[^"\\]*)*"|${UNUSUAL}`, 'g');

/** No name of a tensor holds this character. */
const MARK = '\u0000';

/** An integer that a `number` cannot hold exactly comes back as a `bigint`. */
export function parseJson(text: string): unknown {
  if (!HAS_UNUSUAL.test(text)) return JSON.parse(text);
  const marked = text.replace(STRING_OR_UNUSUAL, (token) =>
    token.startsWith('"') ? token : JSON.stringify({ [MARK]: token }),
  );
  return JSON.parse(marked, (_key: string, value: unknown): unknown => {
    if (typeof value !== 'object' || value === null || !(MARK in value)) return value;
    const token = String(value[MARK]);
    const number = Number(token);
    return /\d/.test(token) && !Number.isSafeInteger(number) ? BigInt(token) : number;
  });
}

/** A `Uint8Array` or an `ArrayBuffer` is the bytes of a file, `{"b64": ...}`. Other typed arrays are lists. */
export function stringifyJson(value: unknown): string {
  if (typeof value === 'number' || typeof value === 'bigint') return String(value);
  if (typeof value !== 'object' || value === null) return JSON.stringify(value) ?? 'null';
  if (Array.isArray(value)) return `[${Array.from(value, stringifyJson).join(',')}]`;

  const kind = Object.prototype.toString.call(value).slice('[object '.length, -1);
  if (kind === 'Uint8Array') return `{"b64":"${base64(value as Uint8Array)}"}`;
  if (kind === 'ArrayBuffer') return stringifyJson(new Uint8Array(value as ArrayBuffer));
  if (ArrayBuffer.isView(value) && kind !== 'DataView') return `[${(value as Float32Array).join(',')}]`;
  if (kind === 'Date') return JSON.stringify(value);
  if (kind !== 'Object') {
    throw new TypeError(
      `A ${kind} cannot be sent. Give numbers, text, lists, plain objects or a file's bytes.`,
    );
  }
  const fields = Object.entries(value).filter(([, field]) => field !== undefined);
  return `{${fields.map(([name, field]) => `${JSON.stringify(name)}:${stringifyJson(field)}`).join(',')}}`;
}

function base64(bytes: Uint8Array): string {
  let binary = '';
  // In pieces, since a call takes only so many arguments.
  for (let at = 0; at < bytes.length; at += 8192)
    binary += String.fromCharCode(...bytes.subarray(at, at + 8192));
  return btoa(binary);
}
