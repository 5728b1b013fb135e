import { Agent, request } from 'node:http';
import { text } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';

export interface LiveCall {
  readonly body: Buffer;
  /** Throws if the answer is wrong. */
  check(answer: string): void;
}

export interface Timing {
  /** In milliseconds since the epoch. */
  readonly sentAt: number;
  readonly ms: number;
}

const agent = new Agent({ keepAlive: true });

/** Sends the calls evenly over one second, whether or not earlier ones have been answered. */
export async function secondOfLoad(url: string, calls: readonly LiveCall[]): Promise<Timing[]> {
  const start = performance.now();
  const sent: Promise<Timing>[] = [];
  for (const [index, call] of calls.entries()) {
    const early = start + (index * 1000) / calls.length - performance.now();
    if (early > 0) await sleep(early);
    const timing = timed(url, call);
    timing.catch(() => {});
    sent.push(timing);
  }
  return Promise.all(sent);
}

async function timed(url: string, { body, check }: LiveCall): Promise<Timing> {
  const [sentAt, start] = [Date.now(), performance.now()];
  const answer = await new Promise<string>((resolve, reject) => {
    request(url, { method: 'POST', agent }, (response) => resolve(text(response)))
      .on('error', reject)
      .end(body);
  });
  const ms = performance.now() - start;
  check(answer);
  return { sentAt, ms };
}
