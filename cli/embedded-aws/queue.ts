import { randomUUID } from 'node:crypto';
import { mkdirSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { readRecords, writeRecord } from './object-store.ts';
import { AwsError } from './wire.ts';

export interface QueueSettings {
  visibilitySeconds: number;
  /** Takes a message that is due for delivery after `maxReceives` of them. */
  redrive?: { readonly queue: Queue; readonly maxReceives: number };
}

export interface Message {
  readonly version: 1;
  readonly id: string;
  readonly body: string;
  readonly sentAt: number;
  visibleAt: number;
  receiveCount: number;
  /** The receipt handle of the latest delivery. */
  receipt?: string;
}

export interface QueueDepth {
  readonly visible: number;
  readonly inFlight: number;
  readonly delayed: number;
}

/** A standard queue, with one file for each message. After a restart, those that were in flight are visible. */
export class Queue {
  private readonly messages = new Map<string, Message>();
  /** Aborted and replaced at each change, which wakes the receivers that wait. */
  private changed = new AbortController();

  constructor(
    private readonly folder: string,
    readonly settings: QueueSettings,
  ) {
    mkdirSync(folder, { recursive: true });
    const stored = readRecords<Message>(folder);
    for (const message of stored.sort((a, b) => a.sentAt - b.sentAt)) this.messages.set(message.id, message);
  }

  send(body: string, delaySeconds = 0): Message {
    const sentAt = Date.now();
    const visibleAt = sentAt + delaySeconds * 1000;
    const message: Message = { version: 1, id: randomUUID(), body, sentAt, visibleAt, receiveCount: 0 };
    writeRecord(this.pathOf(message), message);
    this.messages.set(message.id, message);
    this.notify();
    return message;
  }

  /** Waits for up to `count` messages. Once `signal` has fired, it takes none. */
  async receive(
    count: number,
    waitSeconds: number,
    signal: AbortSignal,
    visibilitySeconds: number = this.settings.visibilitySeconds,
  ): Promise<Message[]> {
    const deadline = Date.now() + waitSeconds * 1000;
    while (!signal.aborted) {
      const taken = this.take(count, visibilitySeconds);
      if (taken.length > 0 || Date.now() >= deadline) return taken;
      await this.change(deadline, signal);
    }
    return [];
  }

  /** As on SQS, the receipt of an earlier delivery is accepted and deletes nothing. */
  delete(receipt: string): void {
    const message = this.held(receipt);
    if (message !== undefined) this.remove(message);
  }

  changeVisibility(receipt: string, seconds: number): void {
    const message = this.held(receipt);
    if (message === undefined) throw new AwsError(400, 'MessageNotInflight', 'The message is not in flight.');
    message.visibleAt = Date.now() + seconds * 1000;
    this.notify();
  }

  purge(): void {
    for (const message of this.messages.values()) this.remove(message);
  }

  depth(): QueueDepth {
    const now = Date.now();
    const hidden = [...this.messages.values()].filter(({ visibleAt }) => visibleAt > now);
    const inFlight = hidden.filter(({ receipt }) => receipt !== undefined).length;
    return { visible: this.messages.size - hidden.length, inFlight, delayed: hidden.length - inFlight };
  }

  private take(count: number, visibilitySeconds: number): Message[] {
    const { redrive } = this.settings;
    const now = Date.now();
    const taken: Message[] = [];
    for (const message of this.messages.values()) {
      if (taken.length === count) break;
      if (message.visibleAt > now) continue;
      if (redrive !== undefined && message.receiveCount >= redrive.maxReceives) {
        redrive.queue.send(message.body);
        this.remove(message);
        continue;
      }
      message.receiveCount++;
      message.visibleAt = now + visibilitySeconds * 1000;
      message.receipt = `${message.id}:${randomUUID()}`;
      taken.push({ ...message });
    }
    return taken;
  }

  /** Resolves when a message may have become visible, or at the deadline. */
  private async change(deadline: number, signal: AbortSignal): Promise<void> {
    let next = deadline;
    for (const { visibleAt } of this.messages.values()) next = Math.min(next, visibleAt);
    const woken = AbortSignal.any([signal, this.changed.signal]);
    await sleep(Math.max(1, next - Date.now()), undefined, { signal: woken }).catch(() => {});
  }

  private notify(): void {
    this.changed.abort();
    this.changed = new AbortController();
  }

  private held(receipt: string): Message | undefined {
    const message = this.messages.get(receipt.split(':')[0] ?? '');
    return message?.receipt === receipt ? message : undefined;
  }

  private remove(message: Message): void {
    this.messages.delete(message.id);
    rmSync(this.pathOf(message), { force: true });
  }

  private pathOf({ id }: Message): string {
    return join(this.folder, `${id}.json`);
  }
}
