const MiB = 2 ** 20;

/** What the worker refuses to go past when it serves a request. */
export const LIMITS = {
  /** A request body or gRPC message, as sent and again after decompression. */
  requestBytes: 256 * MiB,
  /** All the HTTP bodies that are being read or answered, together. */
  heldRequestBytes: 1024 * MiB,
  /** Time to send a request's headers. */
  headerSeconds: 30,
  /** Time to send a whole request. */
  bodySeconds: 300,
  /** Elements in one input tensor. */
  tensorElements: 2 ** 28,
  /** Elements in one string tensor, where each costs far more than its text. */
  stringElements: 2 ** 22,
  /** Lists and objects inside one another in a JSON body. */
  jsonDepth: 100,
  /** Calls waiting for one model version. */
  queuedCalls: 4096,
  /** How long a call may expect to wait for its model, going by the latest runs. */
  queueSeconds: 10,
  /** Input bytes waiting for one model version. */
  queuedBytes: 1024 * MiB,
} as const;
