import { quote } from '../../../contracts/errors.ts';
import { type FloatDType, integerRange, isFloat, type NumericDType } from '../dtype.ts';
import { fromHalfBits, isHalf, toHalfBits } from '../half.ts';
import { type JsonReader, OPEN_OBJECT, QUOTE } from './reader.ts';

/** One value does not fit its type. The message says what came; the catcher knows where. */
export class ElementError extends Error {}

const NON_FINITE: ReadonlySet<string> = new Set(['NaN', 'Infinity', '-Infinity']);
const BASE64 = /^[\w+/\s-]*={0,2}\s*$/;

/** Reads any one element, as its type's array holds it. */
export function readNumericElement(reader: JsonReader, dtype: NumericDType): number | bigint {
  const first = reader.peek();
  if (first === OPEN_OBJECT) throw new ElementError(reader.describeValue());
  if (first === QUOTE) {
    // Strict JSON has no other way to write these three.
    const text = reader.readString();
    if (isFloat(dtype) && NON_FINITE.has(text)) return toFloat(text, dtype);
    throw new ElementError(`the string ${quote(text, 40)}`);
  }

  const token = reader.readToken();
  const isBoolean = token === 'true' || token === 'false';
  if (token === 'null' || isBoolean !== (dtype === 'bool')) throw new ElementError(token.slice(0, 40));
  if (isBoolean) return token === 'true' ? 1 : 0;
  return isFloat(dtype) ? toFloat(token, dtype) : toInteger(token, dtype);
}

/** Reads `"text"` or `{"b64": "..."}`. */
export function readStringElement(reader: JsonReader): Uint8Array {
  if (reader.peek() === QUOTE) return reader.readStringBytes();
  if (reader.firstKey() !== 'b64') throw new ElementError(reader.describeValue());
  let text = '';
  reader.eachKey((key) => {
    if (key !== 'b64') throw new ElementError(`the key ${quote(key)} beside "b64"`);
    if (reader.peek() !== QUOTE) throw new ElementError(`${reader.describeValue()} as "b64"`);
    // A browser's FileReader gives a whole data: URL.
    text = reader.readString().replace(/^data:[^,]*;base64,/i, '');
  });
  // Node's own decoder passes over what it cannot read.
  if (!BASE64.test(text)) throw new ElementError(`${quote(text, 40)}, which is not base64,`);
  return Buffer.from(text, 'base64');
}

function toFloat(token: string, dtype: FloatDType): number {
  const value = Number(token);
  const stored = isHalf(dtype) ? toHalfBits(dtype, value) : dtype === 'float32' ? Math.fround(value) : value;
  if (Number.isFinite(isHalf(dtype) ? fromHalfBits(dtype, stored) : stored) || NON_FINITE.has(token))
    return stored;
  throw new ElementError(`${token.slice(0, 40)}, which is too large for it,`);
}

function toInteger(token: string, dtype: NumericDType): number | bigint {
  const plain = /^-?\d{1,25}$/.test(token);
  if (!plain && !Number.isSafeInteger(Number(token))) {
    throw new ElementError(`${token.slice(0, 40)}, which is not an exact whole number,`);
  }
  const value = BigInt(plain ? token : Number(token));
  const [least, greatest] = integerRange(dtype);
  if (value < least || value > greatest) {
    throw new ElementError(`${token}, which is outside ${least} to ${greatest},`);
  }
  return dtype === 'int64' || dtype === 'uint64' ? value : Number(value);
}
