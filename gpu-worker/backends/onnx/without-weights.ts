import { closeSync, fstatSync, openSync, readSync } from 'node:fs';
import protobuf from 'protobufjs';

/** The tags of `ModelProto.graph` and of `GraphProto.initializer`. */
const GRAPH = (7 << 3) | 2;
const WEIGHTS = (5 << 3) | 2;
/** The tags of a tensor's dimensions (one by one, or packed), its type and its name. */
const OUTLINE: ReadonlySet<number> = new Set([1 << 3, (1 << 3) | 2, 2 << 3, (8 << 3) | 2]);
/** A tag, and a length or a number. */
const HEAD_BYTES = 15;

interface Field {
  readonly tag: number;
  readonly start: number;
  readonly value: number;
  readonly end: number;
}

/** Reads a model as if its weights, which may be gigabytes, had only names, types and shapes. */
export function readWithoutWeights(path: string): Buffer {
  const file = openSync(path, 'r');

  function read(start: number, end: number): Buffer {
    const bytes = Buffer.allocUnsafe(end - start);
    return bytes.subarray(0, readSync(file, bytes, 0, bytes.length, start));
  }

  function* fieldsIn(from: number, to: number): Generator<Field> {
    for (let start = from, end = from; start < to; start = end) {
      const head = protobuf.Reader.create(read(start, start + HEAD_BYTES));
      const tag = head.uint32();
      const length = (tag & 7) === 2 ? head.uint32() : void head.skipType(tag & 7);
      end = start + head.pos + (length ?? 0);
      if (end > to) throw new Error('It is cut short, or is no ONNX file.');
      yield { tag, start, value: start + head.pos, end };
    }
  }

  /** The fields inside `field`, each as `copy` gives it, under the same tag. */
  function rebuild({ tag, value, end }: Field, copy: (inner: Field) => Uint8Array | []): Uint8Array {
    const inner = Buffer.concat([...fieldsIn(value, end)].flatMap(copy));
    return protobuf.Writer.create().uint32(tag).bytes(inner).finish();
  }
  const whole = ({ start, end }: Field): Buffer => read(start, end);
  const inWeights = (field: Field): Uint8Array | [] => (OUTLINE.has(field.tag) ? whole(field) : []);
  const inGraph = (field: Field): Uint8Array =>
    field.tag === WEIGHTS ? rebuild(field, inWeights) : whole(field);

  try {
    const fields = [...fieldsIn(0, fstatSync(file).size)];
    return Buffer.concat(
      fields.map((field) => (field.tag === GRAPH ? rebuild(field, inGraph) : whole(field))),
    );
  } finally {
    closeSync(file);
  }
}
