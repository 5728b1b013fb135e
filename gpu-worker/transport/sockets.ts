/**
 * What the HTTP and gRPC servers share: one limit, and a way to close connections without losing the end of a reply.
 *
 * Megabytes of what has been written may still be in the kernel. They are lost if the peer sends anything to a closed
 * socket, or if the container ends with the process. Only the peer's own close shows that they arrived, and an idle
 * client may never close. So a socket lingers for as long as a slow reader would need.
 */
import type { Socket } from 'node:net';

/**
 * A request this small is let in even when a server holds its limit of bytes, so that health checks pass and
 * one model cannot shut out the rest.
 */
export const SMALL_REQUEST_BYTES: number = 64 * 1024;

const SLOW_READER_BYTES_PER_MS = 256;
const MIN_LINGER_MS = 1000;
/** A slow reader's time for the 4 MiB that Linux buffers at most by default. */
const MAX_LINGER_MS = 16_000;
/** Past this share of the time to drain, nothing lingers, so that an idle client does not look like unfinished work. */
const LINGER_SHARE = 0.8;
const SWEEP_MS = 100;

/** For each socket, when a slow reader would have all that was sent, in milliseconds since the epoch. */
const readBy = new WeakMap<Socket, number>();

export function byteLength(pieces: readonly Uint8Array[]): number {
  return pieces.reduce((bytes, piece) => bytes + piece.length, 0);
}

/** For a socket's `timeout`, which Node puts off while a write makes progress. A slow model is no stall. */
export function cutIfStalled(socket: Socket): void {
  if (socket.writableLength > 0) socket.destroy();
}

/** Call this once the kernel has taken a large write. */
export function noteSent(socket: Socket, bytes: number): void {
  const now = Date.now();
  const at = Math.max(readBy.get(socket) ?? 0, now) + bytes / SLOW_READER_BYTES_PER_MS;
  readBy.set(socket, Math.min(at, now + MAX_LINGER_MS));
}

/** Sends what is left and closes our side. The socket goes when the peer closes too, or has had time to read. */
export function endAndLinger(socket: Socket): void {
  if (!socket.writable) return;
  socket.resume().end(() => {
    const lingerMs = Math.max((readBy.get(socket) ?? 0) - Date.now(), MIN_LINGER_MS);
    const timer = setTimeout(() => socket.destroy(), lingerMs).unref();
    socket.once('close', () => clearTimeout(timer));
  });
}

/**
 * Waits for a stopping server to have `closed`, and cuts its connections after `drainMs`. `sweep` is called now
 * and then, and lists the open sockets.
 */
export async function drainSockets(
  closed: Promise<unknown>,
  drainMs: number,
  sweep: () => Iterable<Socket>,
  isDrained = (socket: Socket): boolean | undefined => socket.writableFinished,
): Promise<void> {
  const startedAt = performance.now();
  const timer = setInterval(() => {
    const share = (performance.now() - startedAt) / drainMs;
    for (const socket of sweep()) if (share >= (isDrained(socket) ? LINGER_SHARE : 1)) socket.destroy();
  }, SWEEP_MS);
  await closed;
  clearInterval(timer);
}
