import type { Failure } from '../../../contracts/errors.ts';
import type { LoadedModel, LoadOptions } from '../backend.ts';

export interface ModelSource extends Pick<LoadOptions, 'threads'> {
  readonly format: LoadedModel['format'];
  readonly path: string;
}

export interface ModelFacts extends Pick<LoadedModel, 'device' | 'signatures' | 'concurrency'> {
  /** What the load assumed or left out. */
  readonly warnings: readonly string[];
}

/** What a host process is asked. A run's inputs and outputs travel beside its messages. */
export type HostRequest =
  | { readonly action: 'load'; readonly model: number; readonly source: ModelSource }
  | {
      readonly action: 'run';
      readonly model: number;
      readonly outputs: readonly string[];
      /** How many runs of this model the process may have in hand, this one among them. */
      readonly atOnce: number;
    }
  | { readonly action: 'close'; readonly model: number };

/** Requests and replies travel with a number, since runs may end in any order. */
export type Numbered<Message> = Message & { readonly number: number };

/** Only a load has facts. */
export type HostReply = { readonly facts?: ModelFacts } | Failure;
