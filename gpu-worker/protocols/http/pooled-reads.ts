import type { Socket } from 'node:net';
import { readInPlace } from '../../in-place-reads.ts';

const POOL_BYTES = 128 * 1024;

/** In Node's own pool, a request that waits would keep the replies around it until a full collection. */
let pool: Buffer = Buffer.alloc(0);
let used = 0;

/** Gives a socket to use in place of one that was just accepted. Its chunks are cut from a pool, which is quicker. */
export function withPooledReads(accepted: Socket): Socket {
  const socket: Socket = readInPlace(accepted, (bytes) => socket.push(pooledCopyOf(bytes))) ?? accepted;
  return socket;
}

function pooledCopyOf(bytes: Uint8Array): Buffer {
  if (used + bytes.length > pool.length) [pool, used] = [Buffer.allocUnsafeSlow(POOL_BYTES), 0];
  const copy = pool.subarray(used, used + bytes.length);
  copy.set(bytes);
  // Tensors in a body are read where they lie, if that is aligned.
  used += Math.ceil(bytes.length / 8) * 8;
  return copy;
}
