/** A reply's bytes, in pieces that are sent one after another, so that large tensors need no joining. */
export interface Pieces extends ReadonlyArray<Uint8Array> {
  /** To be called once they have left this process, or never will. */
  readonly onSent?: () => void;
}

export function piecesThen(pieces: Uint8Array[], onSent: (() => void) | undefined): Pieces {
  return onSent === undefined ? pieces : Object.assign(pieces, { onSent });
}
