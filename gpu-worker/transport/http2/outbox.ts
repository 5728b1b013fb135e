import type { Socket } from 'node:net';
import { frameHead, HEAD_BYTES } from './frames.ts';

/** Up to this size, frames are cheaper to join than to write one by one. */
const JOIN_BYTES = 64 * 1024;
/** Past this, streams hold their data back, so that a large answer takes turns with the others. */
const ROOM_BYTES = 2 ** 20;
/** Only a peer that asks and does not read gets this far. It is not read either, until it does. */
const PAUSE_BYTES = 4 * ROOM_BYTES;

/** A connection's frames on their way out. All those of one turn, as the answers of one batch are, leave in one write. */
export class Outbox {
  private pieces: Uint8Array[] = [];
  private bytes = 0;
  private waiting: (() => void)[] = [];
  private due = false;

  constructor(private readonly socket: Socket) {
    socket.on('drain', () => socket.resume());
  }

  get hasRoom(): boolean {
    return this.bytes + this.socket.writableLength < ROOM_BYTES;
  }

  /** The payload is not copied yet, and must not change. */
  add(type: number, flags: number, streamId: number, payload: Uint8Array): void {
    this.pieces.push(frameHead(type, flags, streamId, payload.length), payload);
    this.bytes += HEAD_BYTES + payload.length;
    this.schedule();
  }

  /** Calls back once the frames so far have left this process, or never will. */
  whenSent(callback: () => void): void {
    this.waiting.push(callback);
    this.schedule();
  }

  private schedule(): void {
    if (!this.due) process.nextTick(this.flush);
    this.due = true;
  }

  private readonly flush = (): void => {
    const { socket, waiting } = this;
    const pieces = this.bytes <= JOIN_BYTES ? [Buffer.concat(this.pieces, this.bytes)] : this.pieces;
    this.pieces = [];
    this.waiting = [];
    this.bytes = 0;
    this.due = false;

    const onSent =
      waiting.length === 0 ? undefined : (): void => waiting.forEach((callback) => void callback());
    if (!socket.writable) {
      if (socket.closed) onSent?.();
      else if (onSent) socket.once('close', onSent);
      return;
    }
    const last = pieces.pop() as Uint8Array;
    if (pieces.length > 0) socket.cork();
    for (const piece of pieces) socket.write(piece);
    socket.write(last, onSent);
    socket.uncork();
    if (socket.writableLength > PAUSE_BYTES) socket.pause();
  };
}
