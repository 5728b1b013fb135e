import { LIMITS } from '../../../contracts/limits.ts';
import { ConnectionError, contentOf, FLAG, FRAME, type Frame, HEAD_BYTES } from './frames.ts';
import { HeaderDecoder, type HeaderFields, tooManyHeaders } from './hpack.ts';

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
