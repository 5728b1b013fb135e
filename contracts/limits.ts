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

/** What the readers of data files refuse to go past. A file itself may be of any size. */
export const FILE_LIMITS = {
  /** One line, row, image or request: whatever could be sent live. */
  recordBytes: LIMITS.requestBytes,
  /** A quoted cell that holds line breaks. Past this, its opening quote is taken for a stray one. */
  quotedLinesBytes: 4 * MiB,
  /** Files in one archive. */
  archiveEntries: 10_000_000,
  /** Arrays in one `.npz` file, which are all read side by side. */
  npzArrays: 1024,
  /** Layers of gzip and archives around one file. */
  wrappings: 4,
  /** Unpacked bytes for each packed one, past the first `recordBytes`. One layer of Deflate cannot pass 1,032. */
  growth: 2000,
  /** A file that cannot be read in one pass, when it also cannot be read by ranges: piped or gzipped Parquet. */
  heldBytes: 1024 * MiB,
  /** A Parquet page or footer, after decompression. */
  parquetPageBytes: 1024 * MiB,
} as const;

/** What is refused before a picture is decoded. */
export const IMAGE_LIMITS = {
  /** Above the largest photographs that phones take. */
  pixels: 2 ** 28,
  /** For a model that takes pictures at their own size, where each pixel becomes up to 32 bytes. */
  unresizedPixels: 2 ** 26,
} as const;
