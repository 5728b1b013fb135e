import { FILE_LIMITS } from '../../../contracts/limits.ts';
import { overLimit } from '../over-limit.ts';

const FRAME_MAGIC = 0xfd2fb528;
/** Without its last four bits, which may be anything. */
const SKIPPABLE_MAGIC = 0x184d2a5;
const BLOCK_BYTES = 128 * 1024;
/** The most that Zstandard's own decoder accepts by default. */
const WINDOW_BYTES = 2 ** 27;
const [RUN_BLOCK, COMPRESSED_BLOCK] = [1, 2];

/**
 * The library takes as much memory as a frame asks for, and cannot be told where to stop. So the headers of
 * the frames and their blocks, laid out as in RFC 8878, are first held to the `size` that the page states.
 */
export function checkZstd(stored: Uint8Array, size: number): void {
  const bytes = Buffer.from(stored.buffer, stored.byteOffset, stored.length);
  let statedBytes = 0;
  let plainBytes = 0;
  let compressedBlocks = 0;
  for (let at = 0; at < bytes.length; ) {
    const magic = bytes.readUInt32LE(at);
    if (magic >>> 4 === SKIPPABLE_MAGIC) {
      at += 8 + bytes.readUInt32LE(at + 4);
      continue;
    }
    if (magic !== FRAME_MAGIC) throw new Error('a page is not Zstandard');
    const frame = readFrameHeader(bytes, at + 4);
    if (frame.windowBytes > WINDOW_BYTES) throw new Error('a Zstandard frame asks for too large a window');
    statedBytes += frame.contentBytes;
    at = frame.end;
    for (let isLast = false; !isLast; ) {
      const header = bytes.readUIntLE(at, 3);
      const [type, length] = [(header >> 1) & 3, header >> 3];
      isLast = (header & 1) === 1;
      if (type === COMPRESSED_BLOCK) compressedBlocks++;
      else plainBytes += length;
      at += 3 + (type === RUN_BLOCK ? 1 : length);
    }
    at += frame.checksumBytes;
  }
  if (Math.max(statedBytes, plainBytes) > size) throw new Error('a page unpacks to more than it states');
  // Only unpacking tells the size of a compressed block, so each counts as a full one.
  if (plainBytes + (compressedBlocks - 1) * BLOCK_BYTES > FILE_LIMITS.parquetPageBytes) {
    throw overLimit('A Parquet page', FILE_LIMITS.parquetPageBytes);
  }
}

/** A size that the frame leaves out is 0. */
interface FrameHeader {
  readonly windowBytes: number;
  readonly contentBytes: number;
  readonly checksumBytes: number;
  readonly end: number;
}

function readFrameHeader(bytes: Buffer, start: number): FrameHeader {
  const flags = bytes.readUInt8(start);
  const [sizeFlag, singleSegment, dictionaryFlag] = [flags >> 6, (flags >> 5) & 1, flags & 3];
  const window = bytes.readUInt8(start + 1);
  const sizeStart = start + 2 - singleSegment + (dictionaryFlag === 3 ? 4 : dictionaryFlag);
  const end = sizeStart + (sizeFlag === 0 ? singleSegment : 2 ** sizeFlag);
  const written = bytes.subarray(sizeStart, end).reduceRight((value, byte) => value * 256 + byte, 0);
  return {
    windowBytes: singleSegment ? 0 : 2 ** (10 + (window >> 3)) * (1 + (window & 7) / 8),
    contentBytes: written + (sizeFlag === 1 ? 256 : 0),
    checksumBytes: flags & 4,
    end,
  };
}
