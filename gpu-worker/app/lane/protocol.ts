/**
 * How the lane's two processes call each other. The supervisor talks to Lambda and keeps the time. The engine's process
 * holds the models, and may crash or hang.
 */
import type { ChildProcess } from 'node:child_process';
import type { LaneHead, Unfit } from '../../../contracts/fleet/lane.ts';
import type { Channel } from '../../platform/rpc.ts';

export interface EngineMethods {
  /** Answers an event, and resolves once nothing is left running. `seconds` is the time that Lambda leaves for it. */
  invoke(event: { readonly payload: Uint8Array; readonly seconds: number }): Promise<void>;
  /** Records that the process before this one ended while it worked on a model. */
  recordInterruption(interruption: { readonly model: string; readonly unfit: Unfit }): Promise<void>;
}

export interface SupervisorMethods {
  /** Says which model is to blame from here on, and how long it may take until the next `watch` or `write`. */
  watch(work: { readonly model: string; readonly seconds: number }): void;
  /** Adds to the response. */
  write(bytes: Uint8Array): Promise<void>;
  /** Ends the response. The engine may go on working until `invoke` resolves. */
  end(): Promise<void>;
}

export function encodeHead(head: LaneHead): Buffer {
  return Buffer.from(`${JSON.stringify(head)}\n`);
}

/** The channel to a child that was forked with advanced serialization, or from that child to its parent. */
export function processChannel(other: ChildProcess | NodeJS.Process): Channel {
  return {
    // A message to a process that has gone is dropped, and the closing of the channel says so.
    send: (message) => void other.send?.(message, undefined, {}, () => {}),
    listen(onMessage, onClose): void {
      other.on('message', onMessage);
      other.on('disconnect', () => onClose(new Error('The other process has gone.')));
    },
  };
}
