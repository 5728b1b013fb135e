/**
 * Carries messages between the server and a host. Node's own channel copies a tensor several times on its way, and leaves
 * the copies to the collector. Here a large one is written from where it lies, and is read into memory of its own.
 */
import type { Socket } from 'node:net';
import { deserialize, serialize } from 'node:v8';
import { noteGarbage } from '../../platform/garbage.ts';
import { readInPlace } from '../../platform/in-place-reads.ts';
import { FREES_EARLY, lend } from '../../tensor/loans.ts';
import {
  bytesOf,
  fromBytes,
  type NamedTensors,
  type NumericTensor,
  type Tensor,
} from '../../tensor/tensor.ts';

/** The host's file descriptor for it. */
export const CHANNEL_FD = 3;

const LARGE_BYTES = 16 * 1024;
const LENGTH_BYTES = 4;

/** A tensor whose bytes follow the envelope. */
interface Outline extends Omit<NumericTensor, 'data'> {
  readonly bytes: number;
}

interface Envelope<Message> {
  readonly message: Message;
  readonly tensors: readonly (readonly [name: string, tensor: Tensor | Outline])[];
}

/** Calls `onSent` once the tensors have left, or never will. */
export function send<Message>(
  socket: Socket,
  message: Message,
  tensors: NamedTensors,
  onSent?: () => void,
): void {
  const large: Uint8Array[] = [];
  const described = [...tensors].map(([name, tensor]): [string, Tensor | Outline] => {
    if (tensor.dtype === 'string' || tensor.data.byteLength < LARGE_BYTES) return [name, tensor];
    large.push(bytesOf(tensor));
    return [name, { dtype: tensor.dtype, shape: tensor.shape, bytes: tensor.data.byteLength }];
  });
  const envelope = serialize({ message, tensors: described } satisfies Envelope<Message>);
  const length = Buffer.allocUnsafe(LENGTH_BYTES);
  length.writeUInt32LE(envelope.length);

  socket.cork();
  const pieces = [length, envelope, ...large];
  for (const [index, piece] of pieces.entries())
    socket.write(piece, index === pieces.length - 1 ? onSent : undefined);
  socket.uncork();
}

/** Gives the socket to use from here on. The large tensors that `onMessage` gets are loans. */
export function receive<Message>(
  socket: Socket,
  onMessage: (message: Message, tensors: NamedTensors) => void,
): Socket {
  const spaces = spacesFor(onMessage);
  let space: Buffer = spaces.next().value;
  let filled = 0;

  function onRead(bytes: Uint8Array): true {
    for (let at = 0; at < bytes.length; ) {
      const part = bytes.subarray(at, at + space.length - filled);
      space.set(part, filled);
      at += part.length;
      filled += part.length;
      if (filled < space.length) continue;
      filled = 0;
      space = spaces.next().value;
    }
    return true;
  }

  // It fails only when the other process has died, which closes it too.
  return (readInPlace(socket, onRead) ?? socket.on('data', onRead)).on('error', () => {});
}

/** Yields the memory that the next bytes belong in, and goes on when that is full. */
function* spacesFor<Message>(
  onMessage: (message: Message, tensors: NamedTensors) => void,
): Generator<Buffer, never> {
  const length = Buffer.alloc(LENGTH_BYTES);
  for (;;) {
    yield length;
    yield* oneMessage(length.readUInt32LE(), onMessage);
  }
}

function* oneMessage<Message>(
  length: number,
  onMessage: (message: Message, tensors: NamedTensors) => void,
): Generator<Buffer, void> {
  const envelope = Buffer.allocUnsafeSlow(length);
  yield envelope;
  const { message, tensors: described }: Envelope<Message> = deserialize(envelope);
  const tensors = new Map<string, Tensor>();
  for (const [name, tensor] of described) {
    if ('data' in tensor) tensors.set(name, tensor);
    else {
      const bytes = Buffer.allocUnsafeSlow(tensor.bytes);
      yield bytes;
      lend(bytes.buffer);
      if (!FREES_EARLY) noteGarbage(bytes.length);
      tensors.set(name, fromBytes(tensor.dtype, tensor.shape, bytes));
    }
  }
  noteGarbage(length);
  onMessage(message, tensors);
}
