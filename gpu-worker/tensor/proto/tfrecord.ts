/** TFRecord framing. A record is its length (8 bytes), a checksum of that (4), its data, and a checksum of the data (4). */
import { invalid, TensorlaneError } from '../../../contracts/errors.ts';
import { LIMITS } from '../../../contracts/limits.ts';

export const TFRECORD_HEADER_BYTES = 12;
const CHECKSUM_BYTES = 4;

const CRC32C_TABLE = Int32Array.from({ length: 256 }, (_, byte) => {
  let crc = byte;
  for (let bit = 0; bit < 8; bit++) crc = (crc >>> 1) ^ (crc & 1 ? 0x82f63b78 : 0);
  return crc;
});

/** Whether the masked CRC-32C of the range is what follows it. */
function checksumMatches(bytes: Buffer, start: number, end: number): boolean {
  let crc = -1;
  for (let at = start; at < end; at++) {
    crc = (crc >>> 8) ^ (CRC32C_TABLE[(crc ^ (bytes[at] as number)) & 0xff] as number);
  }
  crc = ~crc;
  return (((crc >>> 15) | (crc << 17)) + 0xa282ead8) >>> 0 === bytes.readUInt32LE(end);
}

export function isTfRecord(head: Buffer): boolean {
  return head.length >= TFRECORD_HEADER_BYTES && checksumMatches(head, 0, 8);
}

/** Where the record at `start` ends, or nothing if that lies in bytes that are yet to come. */
export function endOfTfRecord(buffer: Buffer, start: number, atEndOfFile: boolean): number | undefined {
  if (start + TFRECORD_HEADER_BYTES <= buffer.length) {
    if (!checksumMatches(buffer, start, start + 8)) {
      throw invalid("The TFRecord file is damaged: a record's length fails its checksum.");
    }
    const length = Number(buffer.readBigUInt64LE(start));
    if (length > LIMITS.requestBytes) {
      const limit = `${LIMITS.requestBytes / 2 ** 20} MiB`;
      throw new TensorlaneError('too-large', `One record of this file is over the limit of ${limit}.`);
    }
    const end = start + TFRECORD_HEADER_BYTES + length + CHECKSUM_BYTES;
    if (end <= buffer.length) return end;
  }
  if (atEndOfFile) throw invalid('The TFRecord file is cut short.');
  return undefined;
}

/** The checked data of one whole record. */
export function dataOfTfRecord(record: Buffer): Buffer {
  if (checksumMatches(record, TFRECORD_HEADER_BYTES, record.length - CHECKSUM_BYTES)) {
    return record.subarray(TFRECORD_HEADER_BYTES, -CHECKSUM_BYTES);
  }
  throw invalid('The record is damaged: it fails its checksum.');
}

/** The checked data of each record in a whole file. */
export function* tfRecordsOf(bytes: Uint8Array): Iterable<Uint8Array> {
  const file = Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length);
  for (let start = 0; start < file.length; ) {
    const end = endOfTfRecord(file, start, true) as number;
    yield dataOfTfRecord(file.subarray(start, end));
    start = end;
  }
}
