/** What the gateway tells of an ended job's files, for callers that have no access to the bucket. */

export interface JobFile {
  /** For a folder, its path among the results. */
  readonly name: string;
  readonly sizeBytes: number;
}

/** The answer to `GET /v1/jobs/ID/files`: its results and errors files. */
export interface JobFileList {
  readonly files: readonly JobFile[];
  /** Pass it as `after` for the next page. */
  readonly next?: string;
}

/** The answer to `GET /v1/jobs/ID/link?file=NAME`. */
export interface JobFileLink {
  /** A presigned URL, which a browser saves as a file. */
  readonly url: string;
}

export interface JobFailure {
  /** For a folder, the input file that held the record. */
  readonly file?: string;
  /** A line of an errors file. It stays text, so that a 64-bit id keeps its digits. */
  readonly line: string;
}

/** The answer to `GET /v1/jobs/ID/failures`: the first failed records. The errors files hold them all. */
export interface JobFailureList {
  readonly failures: readonly JobFailure[];
}
