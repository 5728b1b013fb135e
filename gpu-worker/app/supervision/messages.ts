import type { WorkerSettings } from '../settings.ts';

/** The one message from the supervisor to a serving process. */
export interface Assignment {
  readonly settings: WorkerSettings;
  /** Where the process keeps the list of the models that are running, for the supervisor to read if it dies. */
  readonly activityFile: string;
  /** Model versions, as `name/version`, that were running at a crash together with others. */
  readonly suspects: readonly string[];
  /** Model versions that must not be loaded, and why. */
  readonly setAside: Readonly<Record<string, string>>;
}

export type Report =
  | { readonly type: 'listening'; readonly httpPort: number | false; readonly grpcPort: number | false }
  /** It cannot serve, and another try would end the same way. */
  | { readonly type: 'refused'; readonly message: string };
