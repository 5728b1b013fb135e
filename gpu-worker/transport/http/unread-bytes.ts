const POOL_BYTES = 128 * 1024;
const NOTHING: Buffer = Buffer.alloc(0);

/** In Node's own pool, a request that waits would keep the replies around it until a full collection. */
let pool = NOTHING;
let used = 0;

function allocate(length: number): Buffer {
  if (length > POOL_BYTES / 2) return Buffer.allocUnsafeSlow(length);
  if (used + length > pool.length) [pool, used] = [Buffer.allocUnsafeSlow(POOL_BYTES), 0];
  const start = used;
  used += length;
  return pool.subarray(start, used);
}

/** What has come on a connection, and is not yet part of a request. */
export class UnreadBytes {
  bytes: Buffer = NOTHING;
  /** It starts with `bytes`. */
  private room: Buffer = NOTHING;

  /** Copies them in. */
  add(more: Uint8Array): void {
    const { length } = this.bytes;
    const total = length + more.length;
    this.expect(total);
    this.room.set(more, length);
    this.bytes = total === this.room.length ? this.room : this.room.subarray(0, total);
  }

  /** Makes room for so many in all, so that each is copied once. */
  expect(total: number): void {
    if (total <= this.room.length) return;
    const { bytes } = this;
    this.room = allocate(total);
    if (bytes.length === 0) return;
    this.room.set(bytes);
    this.bytes = this.room.subarray(0, bytes.length);
  }

  /** Hands over those from `start` to `end`, and drops those before. */
  take(start: number, end: number): Buffer {
    const { bytes } = this;
    this.bytes = this.room = bytes.length === end ? NOTHING : bytes.subarray(end);
    return bytes.subarray(start, end);
  }
}
