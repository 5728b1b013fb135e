import { closeSync, fstatSync, openSync, readSync } from 'node:fs';
import protobuf from 'protobufjs';

/** The tags of `ModelProto.graph` and of `GraphProto.initializer`. */
const GRAPH = (7 << 3) | 2;
const WEIGHTS = (5 << 3) | 2;
/** A tag, and a length or a number. */
const HEAD_BYTES = 15;

interface Field {
  readonly tag: number;
  readonly start: number;
  readonly value: number;
  readonly end: number;
}

/** Reads a valid model as if it had no weights, which may be gigabytes. */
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
      yield { tag, start, value: start + head.pos, end };
    }
  }

  try {
    const pieces = [...fieldsIn(0, fstatSync(file).size)].map(({ tag, start, value, end }) => {
      if (tag !== GRAPH) return read(start, end);
      const kept = [...fieldsIn(value, end)].filter((field) => field.tag !== WEIGHTS);
      const graph = Buffer.concat(kept.map((field) => read(field.start, field.end)));
      return protobuf.Writer.create().uint32(GRAPH).bytes(graph).finish();
    });
    return Buffer.concat(pieces);
  } finally {
    closeSync(file);
  }
}
