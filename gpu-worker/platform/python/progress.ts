/** Tells the user what a long step is doing: in a server's log, or on a command's terminal. */
import type { Logger } from '../log.ts';

export interface Progress {
  info(message: string): void;
  warn(message: string): void;
}

const REMINDER_MS = 15_000;

/** Commands such as `predict` log only warnings, but must not sit silent for minutes. */
export function progressOn(log: Logger): Progress {
  return {
    info(message: string): void {
      if (log.level === 'warn') process.stderr.write(`${message.replace(/\p{Cc}/gu, ' ')}\n`);
      else log.info(message);
    },
    warn: (message: string): void => log.warn(message),
  };
}

/** Announces `work`, and says now and then that it is still going. */
export async function step<T>(progress: Progress, label: string, work: () => Promise<T>): Promise<T> {
  const startedAt = Date.now();
  progress.info(label);
  const reminder = setInterval(
    () => progress.info(`${label} (${Math.round((Date.now() - startedAt) / 1000)} s so far)`),
    REMINDER_MS,
  );
  try {
    return await work();
  } finally {
    clearInterval(reminder);
  }
}
