import { destination, type Logger, pino } from 'pino';

export type { Logger };

export interface LogSettings {
  /** `json` is for CloudWatch and other collectors, `text` for a person at a terminal. */
  readonly format: 'json' | 'text';
  readonly level: 'debug' | 'info' | 'warn' | 'error' | 'silent';
}

/** Logs go to stderr. A message stands alone, since the text format shows no other field but the request's id. */
export function createLogger({ format, level }: LogSettings): Logger {
  const options = {
    level,
    base: undefined,
    timestamp: pino.stdTimeFunctions.isoTime,
    formatters: { level: (label: string) => ({ level: label }) },
  };
  return pino(options, format === 'json' ? destination({ fd: 2, sync: true }) : { write: writeAsText });
}

function writeAsText(line: string): void {
  const { time, level, msg = '', requestId }: Record<string, string | undefined> = JSON.parse(line);
  // Messages quote users' names and keys, which must not forge a line or steer the terminal.
  const text = msg.replace(/\p{Cc}/gu, (character) => JSON.stringify(character).slice(1, -1));
  const prefix = level === 'info' ? '' : `${level}: `;
  process.stderr.write(
    `${time?.slice(11, 19)} ${prefix}${text}${requestId ? ` (request ${requestId})` : ''}\n`,
  );
}
