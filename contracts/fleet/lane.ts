/**
 * The CPU lane, as its callers see it: the events that it takes, the reply that it streams, and the verdict that it
 * stores on each model. It is the engine in a Lambda function, and is called with `InvokeWithResponseStream`.
 */
import { type Bucket, unlessGarbled } from '../aws/bucket.ts';
import { STATE_PREFIX } from '../aws/bucket-keys.ts';
import { ignoreNewerFormat } from '../stored-format.ts';

export const LANE_LIMITS = {
  /** The most that every account allows a function. */
  defaultMemoryMb: 3008,
  /** The function's timeout. It leaves time for a check, and for a large reply at Lambda's 2 MB/s. */
  timeoutSeconds: 300,
  /** How long a request may take to begin its reply. The gateway waits longer, and so hears of a decline. */
  answerSeconds: 100,
  /** How long a check may take. The scaler waits longer. */
  checkSeconds: 240,
  /** Lambda gives a function 625 Mbit/s. */
  fetchBytesPerSecond: 78e6,
  /** How long the download of a model and its environment may take at that rate. */
  fetchSeconds: 30,
  /** How long the run of a model's example may take. */
  runSeconds: 10,
} as const;

/** A live request to a model, on any of the engine's REST routes. */
export interface LaneRequest {
  readonly type: 'request';
  /** The model that the request is for, by its name in the repository. */
  readonly model: string;
  readonly id: string;
  readonly method: string;
  /** Still percent-encoded, without the query. */
  readonly path: string;
  /** Without the `?`. */
  readonly query: string;
  /** With names in lower case. */
  readonly headers: Readonly<Record<string, string>>;
  /** In base64. */
  readonly body?: string;
  /** In place of `body`: a presigned URL from which to get it. */
  readonly bodyUrl?: string;
}

export type LaneEvent =
  | LaneRequest
  /** Reads a model's files afresh, loads it if it fits, and stores its verdict and description, or deletes them. */
  | { readonly type: 'check'; readonly model: string }
  /** Checks every model in turn, as far as the time allows. For after a deploy. */
  | { readonly type: 'warm' }
  /** Loads nothing. It shows that the lane starts and can be reached, and keeps the function active. */
  | { readonly type: 'ping' };

/** Why the lane leaves a model to the fleet. Only `reason` is for people. */
export interface Unfit {
  readonly kind:
    | 'gpu-only'
    | 'too-large'
    | 'too-slow'
    | 'changes-state'
    | 'generates-text'
    /** It needs a Python environment that is not in the bucket. */
    | 'no-environment'
    /** It crashes the lane, or fails to load there though a worker has loaded it. */
    | 'fails-here'
    /** The lane could not fetch its files, or its runtime. */
    | 'unavailable';
  /** Whole sentences, which start with "It" or "Its". */
  readonly reason: string;
}

/** A reply is this as one line of JSON, and then, only if the outcome is `answered`, the bytes of the body. */
export type LaneHead =
  /** The engine's own reply, of any status. `cold` if this call started the engine or loaded a model. */
  | {
      readonly outcome: 'answered';
      readonly status: number;
      readonly headers: Readonly<Record<string, string>>;
      readonly cold: boolean;
    }
  /** A request or a check is for the fleet. Nothing has changed, so the request can be sent again. */
  | ({ readonly outcome: 'declined' } & Unfit)
  /** A check, a warm-up or a ping needs no worker. The model may yet be broken, as its description then says. */
  | { readonly outcome: 'done' };

/** What a model takes, over all the versions that it serves and an ensemble's steps. */
export interface LaneNeeds {
  readonly memoryBytes: number;
  /** Its files, and its Python environment unpacked. */
  readonly diskBytes: number;
  readonly fetchBytes: number;
}

/** Whether a model fits the lane. It lies apart from the model's description, which workers rewrite. */
export interface LaneVerdict {
  readonly version: 1;
  readonly name: string;
  /** A digest of what was judged: the model's files and rollout record, and the lane's release and sizes. */
  readonly revision: string;
  /** Absent if the model fits. From `recheckAt` on, a request has the lane look at it again. */
  readonly unfit?: Unfit & { readonly recheckAt: number };
  /** As far as the lane had counted when it gave its verdict. */
  readonly needs?: LaneNeeds;
  /** Measured: from nothing until it could answer, and one run of its example. */
  readonly loadMs?: number;
  readonly runMs?: number;
  /** How many calls in a row have crashed the lane or run out of time. */
  readonly interruptions?: number;
  /** Milliseconds since the epoch, like `recheckAt`. */
  readonly writtenAt: number;
}

export const VERDICTS_PREFIX = `${STATE_PREFIX}verdicts/`;
export const verdictKey = (model: string): string => `${VERDICTS_PREFIX}${model}.json`;

/** A damaged verdict reads as none, and the lane then writes another. */
export async function readVerdict(bucket: Bucket, name: string): Promise<LaneVerdict | undefined> {
  return ignoreNewerFormat(await bucket.getJson<LaneVerdict>(verdictKey(name)).catch(unlessGarbled));
}

/** Why a request should not be sent to the lane now. A model with no verdict is worth a try. */
export function standingUnfit(verdict: LaneVerdict | undefined, now: number): Unfit | undefined {
  const unfit = verdict?.unfit;
  return unfit && now < unfit.recheckAt ? { kind: unfit.kind, reason: unfit.reason } : undefined;
}
