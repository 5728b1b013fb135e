const MiB = 2 ** 20;

/** What the worker refuses to go past when it serves a request. */
export const LIMITS = {
  /** A request body or gRPC message, as sent and again after decompression. */
  requestBytes: 256 * MiB,
  /** Elements in one input tensor. */
  tensorElements: 2 ** 28,
  /** Elements in one string tensor, where each costs far more than its text. */
  stringElements: 2 ** 22,
  /** Lists and objects inside one another in a JSON body. */
  jsonDepth: 100,
  /** Calls waiting for one signature of one model version. */
  queuedCalls: 4096,
  /** Input bytes waiting for one signature of one model version. */
  queuedBytes: 1024 * MiB,
} as const;
