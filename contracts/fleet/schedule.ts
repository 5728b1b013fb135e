/** The package's own types lead here, so this file imports nothing that users lack. */

export const WEEKDAYS = ['mon', 'tue', 'wed', 'thu', 'fri', 'sat', 'sun'] as const;

export type Weekday = (typeof WEEKDAYS)[number];

/** Workers kept awake during part of each day. */
export interface ScheduledMinimum {
  readonly minWorkers: number;
  /** The time of day at which it begins, such as `08:00`. */
  readonly from: string;
  /** The time of day at which it ends. A time before `from` is on the next day. */
  readonly to: string;
  /**
   * The days on which it begins.
   * @default every day
   */
  readonly days?: readonly Weekday[];
  /**
   * An IANA name, such as `Europe/Paris`.
   * @default 'UTC'
   */
  readonly timeZone?: string;
}
