/** What `status` and `doctor` report. */

/** One thing that a check found out. */
export interface Verdict {
  /** A `problem` keeps work from being done now. `unknown` is a check that could not be made. */
  readonly level: 'ok' | 'warning' | 'problem' | 'unknown';
  readonly message: string;
  /** Evidence and remedies, a line each. */
  readonly details?: readonly string[];
}

export interface Finding extends Verdict {
  readonly subject: string;
}
