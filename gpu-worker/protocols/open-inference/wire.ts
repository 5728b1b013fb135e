import protobuf, { type Long, type Reader } from 'protobufjs';

export const DELIMITED = 2;

/** A field's number and wire type, as they stand before its value. */
export function tagOf(field: number, wireType = DELIMITED): number {
  return (field << 3) | wireType;
}

/** Calls `read` with the tag of each field of a message. It returns false for a field that it did not read. */
export function eachField(message: Uint8Array, read: (tag: number, reader: Reader) => boolean): void {
  const reader = protobuf.Reader.create(message);
  while (reader.pos < reader.len) {
    const tag = reader.uint32();
    if (!read(tag, reader)) reader.skipType(tag & 7);
  }
}

/** Calls `read` for each value of a repeated number, which may come packed or alone. */
export function eachPacked(tag: number, reader: Reader, read: (reader: Reader) => void): void {
  if ((tag & 7) !== DELIMITED) {
    read(reader);
    return;
  }
  const packed = protobuf.Reader.create(reader.bytes());
  while (packed.pos < packed.len) read(packed);
}

export function toNumber(value: Long | number): number {
  return typeof value === 'number'
    ? value
    : (value.unsigned ? value.high >>> 0 : value.high) * 2 ** 32 + (value.low >>> 0);
}

/** What goes before a field's bytes, so that they can be sent from where they are. */
export function delimitedPrefix(field: number, length: number): Uint8Array {
  return protobuf.Writer.create().uint32(tagOf(field)).uint32(length).finish();
}
