/**
 * Node allocates 64 KiB for every read of a socket, and often a second buffer of the right size. Its remedy, `onread`,
 * is offered only for sockets that we make. This is the one place that reaches into Node, to give it to the others.
 */
import { Socket, type SocketConstructorOpts } from 'node:net';

interface Handled {
  _handle?: { readonly useUserBuffer?: unknown } | null;
}

/** Reading is synchronous, so this serves every socket. */
const landing = Buffer.allocUnsafeSlow(64 * 1024);

/**
 * Gives a socket to use in place of a new one, or nothing where Node is not as expected. `onRead` gets bytes that are
 * good until it returns, and says whether to go on reading.
 */
export function readInPlace(given: Socket, onRead: (bytes: Uint8Array) => boolean): Socket | undefined {
  const { _handle: handle } = given as Socket & Handled;
  if (typeof handle?.useUserBuffer !== 'function') return undefined;
  (given as Socket & Handled)._handle = null;

  const callback = (count: number): boolean => onRead(new Uint8Array(landing.buffer, 0, count));
  const options = { handle, allowHalfOpen: given.allowHalfOpen, onread: { buffer: landing, callback } };
  // Its server, or its child process, waits for the given one to close.
  return new Socket(options as SocketConstructorOpts).on('close', () => given.destroy());
}
