import { quote, TensorlaneError } from '../../../contracts/errors.ts';
import { FILE_LIMITS } from '../../../contracts/limits.ts';
import { elementCount, type Shape } from '../../tensor/tensor.ts';
import type { ByteCursor } from '../byte-cursor.ts';
import type { ArrayField } from '../layout.ts';
import { overLimit } from '../over-limit.ts';

export interface ArrayHeader {
  readonly rows: number;
  /** One for a plain array, and one for each member of a structured one. */
  readonly fields: readonly ArrayField[];
  readonly rowBytes: number;
  /** The whole array's shape, when its first axis varies fastest. */
  readonly fortranShape?: Shape;
}

const TYPE = /^[<>|=](?:f[248]|[iu][1248]|b1|[SUV]\d{1,8}|[Mm]8(?:\[\w+\])?)$/;

export function isNumpy(head: Buffer): boolean {
  return head.toString('latin1', 0, 6) === '\x93NUMPY';
}

export function elementBytesOf(type: string): number {
  return Number.parseInt(type.slice(2), 10) * (type[1] === 'U' ? 4 : 1);
}

export function fieldBytes({ type, shape }: ArrayField): number {
  return elementBytesOf(type) * elementCount(shape);
}

/** Reads a `.npy` header, which is a Python dictionary as text. Nothing in it is ever run or unpickled. */
export async function readArrayHeader(cursor: ByteCursor, name: string): Promise<ArrayHeader> {
  const refuse = (why: string): TensorlaneError =>
    new TensorlaneError('invalid', `The array ${quote(name)} ${why}.`);
  const start = await cursor.peek(12);
  if (start.length < 12 || !isNumpy(start)) throw refuse('is not in .npy format');
  const lengthBytes = start[6] === 1 ? 2 : 4;
  const length = start.readUIntLE(8, lengthBytes);
  if (length > FILE_LIMITS.npyHeaderBytes)
    throw overLimit(`The header of ${quote(name)}`, FILE_LIMITS.npyHeaderBytes);
  const text = (await cursor.take(8 + lengthBytes + length)).toString(
    start[6] === 3 ? 'utf8' : 'latin1',
    8 + lengthBytes,
  );

  const shapeText = /'shape':\s*\(([\d\s,L]*)\)/.exec(text)?.[1];
  const [, plain, members] = /'descr':\s*(?:'([^']*)'|\[(.*)\])/s.exec(text) ?? [];
  if (shapeText === undefined || (plain ?? members) === undefined) throw refuse('has a damaged header');
  const shape = sizesIn(shapeText);
  const [rows = 1, ...rowShape] = shape;

  const fields: ArrayField[] = plain === undefined ? [] : [{ name, type: plain, shape: rowShape }];
  const member = /\('([^']*)',\s*'([^']*)'(?:,\s*\(([\d\s,]*)\))?\),?\s*/gy;
  for (const [, field = '', type = '', sizes = ''] of members?.matchAll(member) ?? []) {
    fields.push({ name: field, type, shape: sizesIn(sizes) });
  }
  if (members !== undefined && (members.replace(member, '') !== '' || rowShape.length > 0)) {
    throw refuse(
      'has nested fields, or fields and several axes. Save each input as its own array with np.savez',
    );
  }
  for (const { type } of fields) {
    if (type[1] === 'O')
      throw refuse('holds pickled Python objects. Convert it first, with astype(np.float32) or astype(str)');
    if (!TYPE.test(type)) throw refuse(`has the type ${quote(type)}, which no model input takes`);
  }
  const rowBytes = fields.reduce((sum, field) => sum + fieldBytes(field), 0);
  if (rowBytes === 0) throw refuse('has no values in its rows');
  if (rowBytes > FILE_LIMITS.recordBytes)
    throw overLimit(`One row of ${quote(name)}`, FILE_LIMITS.recordBytes);
  const isFortran = /'fortran_order':\s*True/.test(text) && rowShape.length > 0;
  return { rows, fields, rowBytes, fortranShape: isFortran ? shape : undefined };
}

function sizesIn(text: string): number[] {
  return (text.match(/\d+/g) ?? []).map(Number);
}
