import { asBuffer } from '../byte-source.ts';
import { RawJson } from '../records.ts';

/** A stored `DECIMAL`, with every digit. Databases export their ids so, and a float would round them. */
export function exactDecimal(stored: unknown, scale: number): RawJson | null {
  if (stored === null || stored === undefined) return null;
  const unscaled =
    stored instanceof Uint8Array
      ? BigInt.asIntN(stored.length * 8, BigInt(`0x0${asBuffer(stored).toString('hex')}`))
      : BigInt(stored as number | bigint);
  const digits = String(unscaled < 0n ? -unscaled : unscaled).padStart(scale + 1, '0');
  const text = scale > 0 ? `${digits.slice(0, -scale)}.${digits.slice(-scale)}` : digits;
  return new RawJson(unscaled < 0n ? `-${text}` : text);
}
