import { setTimeout as sleep } from 'node:timers/promises';
import {
  type CloudWatchLogsClient,
  type FilteredLogEvent,
  paginateFilterLogEvents,
} from '@aws-sdk/client-cloudwatch-logs';
import type { LogSource } from '../../contracts/aws/stack-outputs.ts';
import { parseEntry, type SourcedEntry } from './entry.ts';

const POLL_MS = 2_000;
/** A line can reach CloudWatch this long after it was written. */
const LATENESS_MS = 60_000;

export interface LogQuery {
  readonly groups: Readonly<Partial<Record<LogSource, string>>>;
  /** Milliseconds since the epoch. */
  readonly since: number;
  /** An entry must hold every one of these, in the same case. */
  readonly texts: readonly string[];
  /** Go on for ever, with entries as they arrive. */
  readonly follow?: boolean;
}

type LogEvent = FilteredLogEvent & { readonly source: LogSource; readonly timestamp: number };

/** The entries of several log groups, oldest first. It holds one page of each at a time. */
export async function* readLogs(client: CloudWatchLogsClient, query: LogQuery): AsyncGenerator<SourcedEntry> {
  const seen = new Map<string, number>();
  for (let { since } = query; ; await sleep(POLL_MS)) {
    const nextSince = Math.max(since, Date.now() - LATENESS_MS);
    const sources = Object.keys(query.groups) as LogSource[];
    for await (const event of merge(sources.map((source) => eventsOf(client, source, { ...query, since })))) {
      const { source, eventId, timestamp, message = '' } = event;
      const id = `${source} ${eventId}`;
      if (seen.has(id)) continue;
      if (timestamp >= nextSince) seen.set(id, timestamp);
      const entry = parseEntry(message);
      if (entry && query.texts.every((text) => message.includes(text) || entry.msg.includes(text)))
        yield { ...entry, source, time: new Date(timestamp).toISOString() };
    }
    if (!query.follow) return;
    since = nextSince;
    for (const [id, timestamp] of seen) if (timestamp < since) seen.delete(id);
  }
}

async function* eventsOf(
  client: CloudWatchLogsClient,
  source: LogSource,
  { groups, since, texts }: LogQuery,
): AsyncGenerator<LogEvent> {
  // CloudWatch sifts for one text, unless it is one that JSON or the pattern would have to escape.
  const plain = texts.find((text) => /^[\w .:/-]+$/.test(text));
  const input = { logGroupName: groups[source], startTime: since, filterPattern: plain && `"${plain}"` };
  for await (const { events = [] } of paginateFilterLogEvents({ client }, input)) {
    for (const event of events) yield { ...event, source, timestamp: event.timestamp ?? since };
  }
}

async function* merge(streams: readonly AsyncGenerator<LogEvent>[]): AsyncGenerator<LogEvent> {
  const next = async (stream?: AsyncGenerator<LogEvent>): Promise<LogEvent | undefined> =>
    (await stream?.next())?.value;
  const heads = await Promise.all(streams.map(next));
  for (;;) {
    const times = heads.map((event) => event?.timestamp ?? Number.POSITIVE_INFINITY);
    const oldest = times.indexOf(Math.min(...times));
    const event = heads[oldest];
    if (event === undefined) return;
    yield event;
    heads[oldest] = await next(streams[oldest]);
  }
}
