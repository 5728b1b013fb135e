/** What RFC 9113 asks of a single frame, and the settings of both sides. */
import { LIMITS } from '../../../contracts/limits.ts';
import {
  ConnectionError,
  FLAG,
  FRAME,
  type Frame,
  MAX_PAYLOAD_BYTES,
  MAX_WINDOW,
  uint32s,
} from './frames.ts';
import { STREAM_WINDOW_BYTES } from './stream.ts';

const SETTING = { push: 2, maxStreams: 3, initialWindow: 4, maxPayload: 5, maxHeaders: 6 } as const;
const SETTING_BYTES = 6;

export const OUR_SETTINGS: Buffer = Buffer.concat([
  setting(SETTING.maxStreams, LIMITS.connectionCalls),
  setting(SETTING.initialWindow, STREAM_WINDOW_BYTES),
  setting(SETTING.maxHeaders, LIMITS.metadataBytes),
]);

interface Rule {
  /** `open` is a stream that the peer has begun, whether or not it has closed since. */
  readonly on: 'connection' | 'stream' | 'open' | 'either' | 'none';
  readonly bytes?: number;
}

const RULES: Readonly<Record<number, Rule>> = {
  [FRAME.data]: { on: 'open' },
  [FRAME.headers]: { on: 'stream' },
  [FRAME.priority]: { on: 'stream', bytes: 5 },
  [FRAME.reset]: { on: 'open', bytes: 4 },
  [FRAME.settings]: { on: 'connection' },
  [FRAME.pushPromise]: { on: 'none' },
  [FRAME.ping]: { on: 'connection', bytes: 8 },
  [FRAME.goAway]: { on: 'connection' },
  [FRAME.windowUpdate]: { on: 'either', bytes: 4 },
};

/** Throws if a frame has the wrong size or the wrong stream for its type. A type that is unknown passes. */
export function checkFrame({ type, flags, streamId, payload }: Frame, lastStreamId: number): void {
  const rule = RULES[type];
  if (rule === undefined) return;
  const { on, bytes = payload.length } = rule;
  const isOpen = streamId % 2 === 1 && streamId <= lastStreamId;
  const fits =
    streamId === 0
      ? on === 'connection' || on === 'either'
      : on === 'stream'
        ? streamId % 2 === 1 || type === FRAME.priority
        : isOpen && (on === 'open' || on === 'either');
  if (!fits) throw new ConnectionError('protocol', `a frame of type ${type} is on stream ${streamId}`);

  const oddSettings = type === FRAME.settings && (flags & FLAG.ack ? bytes : bytes % SETTING_BYTES) > 0;
  if (payload.length !== bytes || oddSettings) {
    throw new ConnectionError('frameSize', `a frame of type ${type} has ${payload.length} bytes`);
  }
}

/** Checks the peer's settings, and returns the only one that changes what we send. */
export function initialWindowIn(settings: Buffer): number | undefined {
  let window: number | undefined;
  for (let at = 0; at < settings.length; at += SETTING_BYTES) {
    const [id, value] = [settings.readUInt16BE(at), settings.readUInt32BE(at + 2)];
    const wrongPayload = id === SETTING.maxPayload && (value < MAX_PAYLOAD_BYTES || value >= 2 ** 24);
    if (wrongPayload || (id === SETTING.push && value > 1)) {
      throw new ConnectionError('protocol', `setting ${id} cannot be ${value}`);
    }
    if (id !== SETTING.initialWindow) continue;
    if (value > MAX_WINDOW) throw new ConnectionError('flowControl', 'the first window is too large');
    window = value;
  }
  return window;
}

function setting(id: number, value: number): Buffer {
  return Buffer.concat([Buffer.of(0, id), uint32s(value)]);
}
