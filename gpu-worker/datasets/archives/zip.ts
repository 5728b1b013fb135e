import { isUtf8 } from 'node:buffer';
import { Readable } from 'node:stream';
import { crc32, createInflateRaw, inflateRawSync } from 'node:zlib';
import yauzl, { type Entry, type ZipFile } from 'yauzl';
import { invalid, quote } from '../../../contracts/errors.ts';
import { type Chunks, DecodeErrors, readBytes, type SizedSource } from '../byte-source.ts';
import { type ArchiveMember, decompress, type UnpackLimit, ZLIB_OPTIONS } from './unpack.ts';

const BLOCK_BYTES = 2 ** 22;
const BLOCKS_KEPT = 6;
/** Below this, inflating takes less time than handing the work to another thread. */
const SMALL_BYTES = 2 ** 16;
const [STORED, DEFLATED] = [0, 8];

/** A zip archive is read in many small pieces, which must not each be a request to S3. */
class BlockReader extends yauzl.RandomAccessReader {
  private readonly blocks = new Map<number, Buffer>();

  constructor(private readonly source: SizedSource) {
    super();
  }

  async *range(start: number, end: number): AsyncIterable<Buffer> {
    for (let at = start; at < end; ) {
      if (at >= this.source.size) throw invalid('The zip archive is cut short.');
      const first = at - (at % BLOCK_BYTES);
      const block =
        this.blocks.get(first) ??
        (await readBytes(this.source, first, Math.min(first + BLOCK_BYTES, this.source.size)));
      this.blocks.delete(first);
      this.blocks.set(first, block);
      if (this.blocks.size > BLOCKS_KEPT) this.blocks.delete(this.blocks.keys().next().value as number);
      yield block.subarray(at - first, end - first);
      at = first + BLOCK_BYTES;
    }
  }

  async bytes(start: number, end: number): Promise<Buffer> {
    const parts: Buffer[] = [];
    for await (const part of this.range(start, end)) parts.push(part);
    return Buffer.concat(parts);
  }

  override _readStreamForRange(start: number, end: number): Readable {
    return Readable.from(this.range(start, end));
  }

  override read(
    buffer: Buffer,
    offset: number,
    length: number,
    position: number,
    done: (error: Error | null) => void,
  ): void {
    this.bytes(position, position + length).then((bytes) => {
      bytes.copy(buffer, offset);
      done(null);
    }, done);
  }
}

/** Lists a zip archive's members, which may be read in any order, and side by side. */
export async function* zipMembers(source: SizedSource, limit: UnpackLimit): AsyncIterable<ArchiveMember> {
  const errors = new DecodeErrors('The zip archive');
  const reader = new BlockReader({ ...source, read: (start, end) => errors.watch(source.read(start, end)) });
  try {
    // Names are only ever ids, never paths to write to, so none is refused.
    const zip = await yauzl.fromRandomAccessReaderPromise(reader, source.size, {
      decodeStrings: false,
      autoClose: false,
    });
    for await (const entry of zip.eachEntry()) {
      // Entries can overlap, so their stated sizes are what counts. No entry is read past its stated size.
      limit.add(entry.uncompressedSize);
      const name = nameOf(entry);
      yield {
        name,
        size: entry.uncompressedSize,
        fault: faultOf(entry),
        read: () => readEntry(zip, reader, entry, name, errors),
      };
    }
  } catch (error) {
    throw errors.explain(error);
  }
}

/** macOS and Linux write UTF-8 names without saying so. */
function nameOf({ fileNameRaw, generalPurposeBitFlag, extraFields }: Entry): string {
  const flags = generalPurposeBitFlag | (isUtf8(fileNameRaw) ? 0x800 : 0);
  return yauzl.getFileNameLowLevel(flags, fileNameRaw, extraFields, false);
}

function faultOf(entry: Entry): string | undefined {
  if (entry.isEncrypted()) return 'It is encrypted. Make the archive without a password.';
  if (entry.compressionMethod === STORED || entry.compressionMethod === DEFLATED) return undefined;
  return `It is compressed with method ${entry.compressionMethod}. Make the archive with plain Deflate.`;
}

async function* readEntry(
  zip: ZipFile,
  reader: BlockReader,
  entry: Entry,
  name: string,
  errors: DecodeErrors,
): Chunks {
  const what = `${quote(name)} in the zip archive`;
  let [size, checksum] = [0, 0];
  try {
    const { fileDataStart: start } = await zip.readLocalFileHeaderPromise(entry, { minimal: true });
    const end = start + entry.compressedSize;
    let chunks: Chunks | Uint8Array[] = reader.range(start, end);
    if (entry.compressionMethod === DEFLATED) {
      chunks =
        Math.max(entry.uncompressedSize, entry.compressedSize) < SMALL_BYTES
          ? [inflateRawSync(await reader.bytes(start, end), { maxOutputLength: SMALL_BYTES })]
          : decompress(chunks, createInflateRaw(ZLIB_OPTIONS), what);
    }
    for await (const chunk of chunks) {
      size += chunk.length;
      checksum = crc32(chunk, checksum);
      // The last chunk is held back if it is wrong, since a reader that knows the size will not ask again.
      if (size > entry.uncompressedSize || (size === entry.uncompressedSize && checksum !== entry.crc32))
        break;
      yield chunk;
    }
  } catch (error) {
    throw errors.explain(error);
  }
  if (size !== entry.uncompressedSize || checksum !== entry.crc32) {
    throw invalid(`${what} is damaged: it fails its checksum.`);
  }
}
