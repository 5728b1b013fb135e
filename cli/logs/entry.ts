import type { LogSource } from '../../contracts/aws/stack-outputs.ts';
import { printable } from '../terminal-text.ts';

export interface Entry {
  readonly level: string;
  readonly msg: string;
  readonly requestId?: string;
  readonly [field: string]: unknown;
}

export interface SourcedEntry extends Entry {
  readonly source: LogSource;
  /** When CloudWatch has it as written, in ISO 8601. */
  readonly time: string;
}

/** Lambda's own lines around each call. A report of a timeout or a crash has a status, and is kept. */
const ROUTINE = /^(INIT_START |(START|END) RequestId: |REPORT RequestId: (?![\s\S]*Status: ))/;

/** Returns nothing for a metric, or a line of routine. Text that is not ours, such as a crash's, is the `msg`. */
export function parseEntry(line: string): Entry | undefined {
  const text = line.trim();
  if (text === '' || ROUTINE.test(text)) return undefined;
  const fields = fieldsOf(text);
  if ('_aws' in fields) return undefined;
  const { level = 'info', msg } = fields;
  return typeof msg === 'string' ? { ...fields, level: String(level), msg } : { level: 'info', msg: text };
}

export function describeEntry({ time, source, level, msg, requestId }: SourcedEntry): string {
  const text = `${level === 'info' ? '' : `${level}: `}${msg}${requestId ? ` (request ${requestId})` : ''}`;
  // Later lines of a stack trace are indented, so that none can pass for an entry.
  const lines = text.replaceAll('\t', '  ').split('\n').map(printable);
  return `${time} ${source.padEnd(7)} ${lines.join('\n    ')}`;
}

function fieldsOf(text: string): Record<string, unknown> {
  try {
    return text.startsWith('{') ? JSON.parse(text) : {};
  } catch {
    return {};
  }
}
