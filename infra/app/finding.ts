/** What the checks of an account have alike. Synthesis and `tensorlane status` both make them. */

export interface AccountFinding {
  /** With a `problem`, no worker can start. */
  readonly level: 'ok' | 'warning' | 'problem';
  readonly message: string;
  /** Absent when all is well. */
  readonly remedy?: string;
}

/** Options for an AWS call, so that a check cannot hold up a deploy. */
export function timeLimit(): { abortSignal: AbortSignal } {
  return { abortSignal: AbortSignal.timeout(5_000) };
}
