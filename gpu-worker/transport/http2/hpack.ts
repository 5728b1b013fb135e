/** HTTP/2's header blocks, and their compression from RFC 7541. Texts are Latin-1: one character for each byte. */
import { LIMITS } from '../../../contracts/limits.ts';
import { ConnectionError, contentOf, FLAG, FRAME, type Frame, HEAD_BYTES } from './frames.ts';
import { decodeHuffman } from './huffman.ts';

/** Of a repeated name, the last value. */
export type HeaderFields = ReadonlyMap<string, string>;
type Field = readonly [name: string, value: string];

const STATIC_TABLE: readonly Field[] =
  `:authority|:method=GET|:method=POST|:path=/|:path=/index.html|:scheme=http
:scheme=https|:status=200|:status=204|:status=206|:status=304|:status=400|:status=404|:status=500|accept-charset
accept-encoding=gzip, deflate|accept-language|accept-ranges|accept|access-control-allow-origin|age|allow
authorization|cache-control|content-disposition|content-encoding|content-language|content-length|content-location
content-range|content-type|cookie|date|etag|expect|expires|from|host|if-match|if-modified-since|if-none-match
if-range|if-unmodified-since|last-modified|link|location|max-forwards|proxy-authenticate|proxy-authorization|range
referer|refresh|retry-after|server|set-cookie|strict-transport-security|transfer-encoding|user-agent|vary|via
www-authenticate`
    .split(/[|\n]/)
    .map((entry) => `${entry}=`.split('=', 2) as [string, string]);

const MAX_TABLE_BYTES = 4096;
/** The leading bits of an instruction. One with none of them is a field that is not kept. */
const [INDEXED, KEPT, RESIZE] = [0x80, 0x40, 0x20];
const HUFFMAN = 0x80;

export interface HeaderBlock {
  readonly fields: HeaderFields;
  readonly endsStream: boolean;
}

/** Joins a HEADERS frame and the CONTINUATION frames that must follow it at once. */
export class HeaderBlockReader {
  private readonly decoder = new HeaderDecoder();
  private first: Frame | undefined;
  private pieces: Buffer[] = [];
  private bytes = 0;

  /** Throws if this frame may not come now. */
  check({ type, streamId }: Frame): void {
    const continues = type === FRAME.continuation;
    if (this.first === undefined ? continues : !continues || streamId !== this.first.streamId) {
      throw new ConnectionError('protocol', "a header block's frames are not in a row");
    }
  }

  /** Returns the block that this frame completes. */
  push(frame: Frame): HeaderBlock | undefined {
    const first = this.first ?? frame;
    const piece = frame === first ? contentOf(frame) : frame.payload;
    // Heads count, so that empty frames come to an end too.
    this.bytes += HEAD_BYTES + piece.length;
    if (this.bytes > LIMITS.metadataBytes) throw tooManyHeaders();
    if (!(frame.flags & FLAG.endHeaders)) {
      this.first = first;
      this.pieces.push(piece);
      return undefined;
    }
    const block = frame === first ? piece : Buffer.concat([...this.pieces.splice(0), piece]);
    this.first = undefined;
    this.bytes = 0;
    return { fields: this.decoder.decode(block), endsStream: (first.flags & FLAG.endStream) !== 0 };
  }
}

/** Reads the header blocks of one connection, in order. */
export class HeaderDecoder {
  /** Newest first. */
  private readonly table: Field[] = [];
  private tableBytes = 0;
  private tableLimit = MAX_TABLE_BYTES;
  private block: Buffer = Buffer.alloc(0);
  private at = 0;

  decode(block: Buffer): HeaderFields {
    const fields = new Map<string, string>();
    let bytes = 0;
    this.block = block;
    for (this.at = 0; this.at < block.length; ) {
      const first = block[this.at] as number;
      if (first >= RESIZE && first < KEPT) {
        if (bytes > 0) throw malformed('resizes the table after a field');
        this.resize(this.integer(5));
        continue;
      }
      const field = first >= INDEXED ? this.entry(this.integer(7)) : this.literal(first >= KEPT);
      bytes += sizeOf(field);
      if (bytes > LIMITS.metadataBytes) throw tooManyHeaders();
      fields.set(field[0], field[1]);
    }
    return fields;
  }

  private literal(kept: boolean): Field {
    const index = this.integer(kept ? 6 : 4);
    const field: Field = [index === 0 ? this.text() : this.entry(index)[0], this.text()];
    if (!kept) return field;
    this.table.unshift(field);
    this.tableBytes += sizeOf(field);
    this.resize(this.tableLimit);
    return field;
  }

  private resize(limit: number): void {
    if (limit > MAX_TABLE_BYTES) throw malformed(`asks for a table of ${limit} bytes`);
    this.tableLimit = limit;
    while (this.tableBytes > limit) this.tableBytes -= sizeOf(this.table.pop() as Field);
  }

  private entry(index: number): Field {
    const field = STATIC_TABLE[index - 1] ?? this.table[index - 1 - STATIC_TABLE.length];
    if (field === undefined) throw malformed(`names entry ${index}, which is not in the table`);
    return field;
  }

  private integer(prefixBits: number): number {
    const full = (1 << prefixBits) - 1;
    let value = this.byte() & full;
    if (value < full) return value;
    for (let shift = 0; shift <= 21; shift += 7) {
      const byte = this.byte();
      value += (byte & 0x7f) << shift;
      if (byte < 0x80) return value;
    }
    throw malformed('holds a number that is too large');
  }

  private text(): string {
    const first = this.block[this.at] as number;
    const length = this.integer(7);
    const start = this.at;
    this.at += length;
    if (this.at > this.block.length) throw malformed('ends inside a text');
    return first & HUFFMAN
      ? decodeHuffman(this.block.subarray(start, this.at))
      : this.block.toString('latin1', start, this.at);
  }

  private byte(): number {
    const byte = this.block[this.at++];
    if (byte === undefined) throw malformed('ends inside a field');
    return byte;
  }
}

/** A block that depends on no table, so it can be made once and sent on any connection. */
export function encodeHeaders(fields: Readonly<Record<string, string>>): Buffer {
  // A peer that has lowered its table's size must be told that we keep to it. An empty table always does.
  let block = String.fromCharCode(RESIZE);
  for (const [name, value] of Object.entries(fields)) block += `\0${counted(name)}${counted(value)}`;
  return Buffer.from(block, 'latin1');
}

function tooManyHeaders(): ConnectionError {
  return new ConnectionError(
    'calmDown',
    `a call's metadata is over the limit of ${LIMITS.metadataBytes} bytes`,
  );
}

function counted(text: string): string {
  const length = [Math.min(text.length, 0x7f)];
  for (let rest = text.length - 0x7f; rest >= 0; rest = rest < 0x80 ? -1 : rest >> 7) {
    length.push(rest < 0x80 ? rest : (rest & 0x7f) | 0x80);
  }
  return String.fromCharCode(...length) + text;
}

function sizeOf(field: Field): number {
  return field[0].length + field[1].length + 32;
}

function malformed(problem: string): ConnectionError {
  return new ConnectionError('compression', `a header block ${problem}`);
}
