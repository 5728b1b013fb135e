/** Every kind of failure, and how each protocol reports it. */
const CODES = {
  /** The caller's input is wrong. Sending it again cannot help. */
  invalid: { http: 400, grpc: 3 },
  /** The input is well formed, but does not fit the server's present state. */
  precondition: { http: 400, grpc: 9 },
  unauthenticated: { http: 401, grpc: 16 },
  forbidden: { http: 403, grpc: 7 },
  'not-found': { http: 404, grpc: 5 },
  'wrong-method': { http: 405, grpc: 12 },
  conflict: { http: 409, grpc: 10 },
  'too-large': { http: 413, grpc: 8 },
  /** A queue is full. Another worker, or a later try, may succeed. */
  busy: { http: 429, grpc: 8 },
  /** The caller has gone. */
  cancelled: { http: 499, grpc: 1 },
  /** Our fault, or the model's. */
  internal: { http: 500, grpc: 13 },
  /** The GPU, its driver or its libraries failed. */
  device: { http: 500, grpc: 13 },
  unsupported: { http: 501, grpc: 12 },
  /** Not now: a model is loading, the fleet is waking, or storage is down. */
  unavailable: { http: 503, grpc: 14 },
  timeout: { http: 504, grpc: 4 },
} as const;

export type ErrorKind = keyof typeof CODES;

/** A failure whose message is meant for the user: the field, the value, what is allowed and the remedy. */
export class TensorlaneError extends Error {
  override readonly name = 'TensorlaneError';
  readonly kind: ErrorKind;

  constructor(kind: ErrorKind, message: string, options?: ErrorOptions) {
    const { stackTraceLimit } = Error;
    // An overloaded server makes these by the thousand, and a trace would be the costliest part of each refusal.
    if (kind === 'busy') Error.stackTraceLimit = 0;
    super(message, options);
    if (kind === 'busy') Error.stackTraceLimit = stackTraceLimit;
    this.kind = kind;
  }
}

export function invalid(message: string): TensorlaneError {
  return new TensorlaneError('invalid', message);
}

export function kindOf(error: unknown): ErrorKind {
  return error instanceof TensorlaneError ? error.kind : 'internal';
}

export function messageOf(error: unknown): string {
  return typeof error === 'object' && error !== null && 'message' in error
    ? String(error.message)
    : String(error);
}

/** An error as plain data, which can cross to another thread or process. */
export interface Failure {
  readonly kind: ErrorKind;
  readonly message: string;
}

export function failureOf(error: unknown): Failure {
  return { kind: kindOf(error), message: messageOf(error) };
}

export function errorOf({ kind, message }: Failure): TensorlaneError {
  return new TensorlaneError(kind, message);
}

export function httpStatusOf(error: unknown): number {
  return CODES[kindOf(error)].http;
}

export function grpcCodeOf(error: unknown): number {
  return CODES[kindOf(error)].grpc;
}

/** A user's text inside a message: quoted, escaped and cut short. */
export function quote(text: string, maxLength = 80): string {
  return JSON.stringify(text.length > maxLength ? `${text.slice(0, maxLength)}...` : text);
}

/** Names inside a message: `"a", "b"`, or `none`. */
export function quoteAll(names: Iterable<string>, maxNames = 50): string {
  const all = [...names];
  const shown = all.slice(0, maxNames).map((name) => quote(name));
  if (all.length > maxNames) shown.push(`and ${all.length - maxNames} more`);
  return shown.join(', ') || 'none';
}

/** Another's message inside ours, which goes on with a sentence of its own. */
export function withFullStop(text: string): string {
  return text.endsWith('.') ? text : `${text}.`;
}

/** A size inside a message: `512 B`, `1.5 MB`. */
export function formatBytes(bytes: number): string {
  const power = Math.min(Math.floor(Math.log10(Math.max(bytes, 1)) / 3), 4);
  return power === 0 ? `${bytes} B` : `${(bytes / 1000 ** power).toFixed(1)} ${'kMGT'[power - 1]}B`;
}
