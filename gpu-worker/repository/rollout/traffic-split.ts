/** Tries a candidate version on live requests, as a canary or a shadow, and compares its answers. */

import { isDeepStrictEqual } from 'node:util';
import { invalid, kindOf, messageOf, quote } from '../../../contracts/errors.ts';
import type { TrialConfig } from '../../config/model-config.ts';
import type { Metrics, Recorder } from '../../platform/metrics.ts';
import type { InferenceCall } from '../../servable/call.ts';
import { Lease } from '../../servable/lease.ts';
import { retainOutputs } from '../../tensor/output-memory.ts';
import { type NamedTensors, sameShape, sliceRows, type Tensor } from '../../tensor/tensor.ts';
import type { ModelStatus } from '../status.ts';
import type { LoadedVersion } from '../version.ts';

/** The error rate is taken over this many of the latest requests, so that a good start cannot hide a bad turn. */
const WINDOW_REQUESTS = 200;
/** How many calls may be running again on the other version. Past that, calls are not mirrored. */
const MAX_MIRRORED_CALLS = 8;
/** Multiples of this spread evenly over [0, 1) and fall in step with no pattern of requests. */
const GOLDEN_RATIO = (Math.sqrt(5) - 1) / 2;

const RELATIVE_TOLERANCE = 0.01;
const ABSOLUTE_TOLERANCE = 1e-5;

/** One of the two versions, with its series on the dashboard. */
interface Arm {
  readonly loaded: LoadedVersion;
  readonly requests: Recorder;
  readonly errors: Recorder;
  readonly latency: Recorder;
}

/**
 * Shares unlabelled requests between the stable version and a candidate, and rolls the candidate back if it fails too
 * many. A canary answers its share. A shadow only gets a copy of its share, and answers nobody.
 */
export class TrafficSplit {
  private readonly stable: Arm;
  private readonly candidate: Arm;
  private readonly agreement: Recorder;
  /** For each of the candidate's latest requests, whether it failed. */
  private readonly outcomes: boolean[] = [];
  private failures = 0;
  private lastError = '';
  private readonly mirroredCalls = new Set<Promise<NamedTensors>>();
  private ended = false;

  constructor(
    stable: LoadedVersion,
    candidate: LoadedVersion,
    private readonly config: TrialConfig,
    metrics: Metrics,
    private readonly rollBack: (reason: string) => void,
    /** Where in [0, 1) the sequence that picks the candidate's requests starts. */
    private phase = 0,
  ) {
    this.stable = armOf(stable, metrics);
    this.candidate = armOf(candidate, metrics);
    const { name: model, version } = candidate.servable;
    this.agreement = metrics.series('VersionAgreement', { model, version });
  }

  get trial(): ModelStatus['trial'] {
    const { mode, percent } = this.config;
    return { mode, version: this.candidate.loaded.servable.version, percent };
  }

  lease(signal: AbortSignal | undefined): Lease {
    const isCanary = this.config.mode === 'canary' && this.picks();
    return isCanary ? this.leaseCanary(signal) : this.leaseStable(signal);
  }

  matches(stable?: LoadedVersion, candidate?: LoadedVersion, config?: TrialConfig): boolean {
    const same = this.stable.loaded === stable && this.candidate.loaded === candidate;
    return same && isDeepStrictEqual(this.config, config);
  }

  /** Resolves once the calls that are running again on the other version have ended, and have been judged. */
  async mirrorsEnded(): Promise<void> {
    await Promise.allSettled(this.mirroredCalls);
  }

  /** Requests under way go on, but are not mirrored and cause no rollback. */
  end(): void {
    this.ended = true;
  }

  /**
   * A failure counts against the canary if the stable version can answer the same request, and otherwise is the
   * caller's. Where there is no second try, as once a stream has begun, the kind of the error decides.
   */
  private leaseCanary(signal: AbortSignal | undefined): Lease {
    const { stable, candidate } = this;
    let ranModel = runsUnwatched(candidate);
    let fellBack = false;
    // The stable version is held too, for the second try and for the mirrored call.
    stable.loaded.retain();
    candidate.loaded.retain();
    return new Lease(candidate.loaded.servable, signal, {
      watch: async (call, run) => {
        ranModel = true;
        const outputs = await timed(candidate, run);
        retainOutputs(outputs);
        this.mirror(stable, call)?.then(
          (expected) => this.agreement(agreementPercent(expected, outputs)),
          () => {},
        );
        return outputs;
      },
      fallBack: (error) => {
        const kind = kindOf(error);
        fellBack = kind !== 'timeout' && kind !== 'cancelled';
        if (!fellBack) return undefined;
        return this.leaseStable(signal, kind === 'busy' ? undefined : () => this.judge(error));
      },
      onRelease: (error) => {
        if (error === undefined ? ranModel : !fellBack && isFaultOfModel(error)) this.judge(error);
        candidate.loaded.release();
        stable.loaded.release();
      },
    });
  }

  private leaseStable(signal: AbortSignal | undefined, onAnswered?: () => void): Lease {
    const { stable } = this;
    let ranModel = runsUnwatched(stable);
    stable.loaded.retain();
    return new Lease(stable.loaded.servable, signal, {
      watch: async (call, run) => {
        ranModel = true;
        const outputs = await timed(stable, run);
        if (this.config.mode === 'shadow' && this.picks()) this.compareShadow(call, outputs);
        return outputs;
      },
      onRelease: (error) => {
        if (ranModel) stable.requests(1);
        if (error === undefined) onAnswered?.();
        else if (ranModel && isFaultOfModel(error)) stable.errors(1);
        stable.loaded.release();
      },
    });
  }

  private compareShadow(call: InferenceCall, expected: NamedTensors): void {
    retainOutputs(expected);
    this.mirror(this.candidate, call)?.then(
      (actual) => {
        this.judge();
        this.agreement(agreementPercent(expected, actual));
      },
      (error) => kindOf(error) === 'busy' || this.judge(error),
    );
  }

  /** Whether the next request is in the candidate's share. */
  private picks(): boolean {
    this.phase = (this.phase + GOLDEN_RATIO) % 1;
    return this.phase * 100 < this.config.percent;
  }

  /** Runs a call again on the other version, behind its live calls. */
  private mirror(arm: Arm, { signature, inputs, outputs }: InferenceCall): Promise<NamedTensors> | undefined {
    const { servable } = arm.loaded;
    const counterpart = servable.signatures.get(signature.name);
    const stateful = signature.statefulOp ?? counterpart?.statefulOp;
    if (this.ended || this.mirroredCalls.size === MAX_MIRRORED_CALLS || stateful !== undefined)
      return undefined;
    if (counterpart === undefined)
      return Promise.reject(invalid(`It has no signature ${quote(signature.name)}.`));

    const run = async (): Promise<NamedTensors> =>
      servable.infer({ signature: counterpart, inputs, outputs, priority: 'background' });
    arm.loaded.retain();
    const call = (arm === this.candidate ? timed(arm, run) : run()).finally(() => {
      this.mirroredCalls.delete(call);
      arm.loaded.release();
    });
    this.mirroredCalls.add(call);
    return call;
  }

  /** Counts one of the candidate's requests: a success, or else its `error`. */
  private judge(error?: unknown): void {
    const { mode, minRequests, maxErrorPercent } = this.config;
    const failed = error !== undefined;
    this.candidate.requests(1);
    if (failed) {
      this.candidate.errors(1);
      this.failures++;
      this.lastError = messageOf(error).slice(0, 300);
    }
    const kept = this.outcomes.push(failed);
    if (kept > Math.max(WINDOW_REQUESTS, minRequests) && this.outcomes.shift()) this.failures--;
    const calls = this.outcomes.length;
    if (this.ended || calls < minRequests || this.failures * 100 <= calls * maxErrorPercent) return;
    this.end();
    this.rollBack(
      `as a ${mode} it failed ${this.failures} of ${calls} calls, over the limit of ${maxErrorPercent}%. ` +
        `The last error: ${this.lastError}`,
    );
  }
}

function armOf(loaded: LoadedVersion, metrics: Metrics): Arm {
  const labels = { model: loaded.servable.name, version: loaded.servable.version };
  return {
    loaded,
    requests: metrics.series('VersionRequests', labels),
    errors: metrics.series('VersionErrors', labels),
    latency: metrics.series('VersionLatency', labels),
  };
}

/** A lease that only reads a tensor model's metadata is not counted. A generator has no calls to tell that by. */
function runsUnwatched({ loaded }: Arm): boolean {
  return loaded.servable.model.kind === 'generator';
}

function isFaultOfModel(error: unknown): boolean {
  return kindOf(error) === 'internal' || kindOf(error) === 'timeout';
}

async function timed({ latency }: Arm, run: () => Promise<NamedTensors>): Promise<NamedTensors> {
  const start = performance.now();
  const outputs = await run();
  latency(performance.now() - start);
  return outputs;
}

/**
 * The percentage of rows on which two versions give the same answer, in every output of `expected`.
 * A row of scores agrees if the same one is highest; other floats if they are within 1%; the rest if equal.
 */
export function agreementPercent(expected: NamedTensors, actual: NamedTensors): number {
  const [first] = expected.values();
  const rows = first?.shape[0] || 1;
  const agrees: boolean[] = new Array(rows).fill(true);
  for (const [name, a] of expected) {
    const b = actual.get(name);
    if (b === undefined || b.dtype !== a.dtype || !sameShape(a.shape, b.shape)) return 0;
    if (a.shape[0] !== rows) {
      if (!valuesAgree(a, b)) return 0;
      continue;
    }
    const same = holdsScores(a) ? sameWinner : valuesAgree;
    for (let row = 0; row < rows; row++)
      agrees[row] &&= same(sliceRows(a, row, row + 1), sliceRows(b, row, row + 1));
  }
  return (100 * agrees.filter(Boolean).length) / rows;
}

/** Half-precision values are kept as bit patterns, and are compared as such. */
function holdsFloats({ dtype }: Tensor): boolean {
  return dtype === 'float32' || dtype === 'float64';
}

function holdsScores(tensor: Tensor): boolean {
  return holdsFloats(tensor) && tensor.shape.length === 2 && (tensor.shape[1] as number) > 1;
}

function sameWinner(a: Tensor, b: Tensor): boolean {
  return winnerOf(a.data as Float32Array) === winnerOf(b.data as Float32Array);
}

/** -1 if any score is NaN. */
function winnerOf(scores: Float32Array): number {
  return scores.indexOf(scores.reduce((best, score) => Math.max(best, score)));
}

function valuesAgree(a: Tensor, b: Tensor): boolean {
  if (a.dtype === 'string')
    return a.data.every((bytes, i) => Buffer.compare(bytes, b.data[i] as Uint8Array) === 0);
  const [left, right] = [a.data as Float32Array, b.data as Float32Array];
  if (!holdsFloats(a)) return left.every((value, i) => value === right[i]);
  return left.every((value, i) => {
    const other = right[i] as number;
    const tolerance = ABSOLUTE_TOLERANCE + RELATIVE_TOLERANCE * Math.min(Math.abs(value), Math.abs(other));
    return Object.is(value, other) || Math.abs(value - other) <= tolerance;
  });
}
