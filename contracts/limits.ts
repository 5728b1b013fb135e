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

/** What the gateway refuses to go past. The client takes larger payloads round it, through S3. */
export const GATEWAY_LIMITS = {
  /** A body sent to the gateway itself. In base64, with the rest of the event, it must fit Lambda's 6 MB. */
  requestBytes: 4 * MiB,
  /** A reply sent through the gateway. Lambda streams at most 200 MB. */
  replyBytes: 190 * MiB,
  /** Lambda slows to 2 MB/s past this much of a reply, so larger ones are better compressed or linked. */
  fullSpeedReplyBytes: 5 * MiB,
  /** The description of a request whose body follows by presigned URL. */
  uploadOrderBytes: 16_384,
  /** Time for that body to arrive. Its upload need only begin while the URL is good. */
  uploadMinutes: 60,
  /** How long a presigned URL is good for. */
  linkSeconds: 900,
  /** A request that has been queued for this long ends as a 504, and is never run. */
  queuedHours: 6,
} as const;
