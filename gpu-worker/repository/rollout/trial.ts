import { isDeepStrictEqual } from 'node:util';
import { kindOf, messageOf, quote, TensorlaneError } from '../../../contracts/errors.ts';
import type { TrialConfig } from '../../config/model-config.ts';
import type { Metrics, Recorder } from '../../platform/metrics.ts';
import type { InferenceCall, Servable } from '../../servable/servable.ts';
import { keepLoans } from '../../tensor/loans.ts';
import type { NamedTensors } from '../../tensor/tensor.ts';
import type { Resident, Work } from '../resident.ts';
import { agreementPercent } from './agreement.ts';

/** The error rate is taken over this many of the latest calls, so that a good start cannot hide a bad turn. */
const WINDOW_CALLS = 200;
/** Copies that may be under way. Past that, calls go uncopied. */
const MAX_COPIES = 8;
/** Multiples of this spread evenly over [0, 1) and fall in step with no pattern of calls. */
const GOLDEN_RATIO = (Math.sqrt(5) - 1) / 2;

/** One of the two versions, with its series on the dashboard. */
interface Arm {
  readonly resident: Resident;
  readonly requests: Recorder;
  readonly errors: Recorder;
  readonly latency: Recorder;
}

/** Shares unlabelled calls between the stable version and a canary or shadow, and judges the newcomer. */
export class Trial {
  /** The version on trial. */
  readonly version: number;
  private readonly stable: Arm;
  private readonly candidate: Arm;
  readonly config: TrialConfig;
  private readonly rollBack: (reason: string) => void;
  private readonly agreement: Recorder;
  private readonly watchedStable: Servable;
  private readonly watchedCandidate: Servable;
  private readonly outcomes: boolean[] = [];
  private failures = 0;
  private lastError = '';
  private phase = 0;
  private copies = 0;
  private ended = false;

  constructor(
    stable: Resident,
    candidate: Resident,
    config: TrialConfig,
    metrics: Metrics,
    rollBack: (reason: string) => void,
  ) {
    this.stable = armOf(stable, metrics);
    this.candidate = armOf(candidate, metrics);
    this.config = config;
    this.rollBack = rollBack;
    const { name: model, version } = candidate.servable;
    this.version = version;
    this.agreement = metrics.series('VersionAgreement', { model, version });
    this.watchedStable = { ...stable.servable, infer: (call) => this.inferOnStable(call) };
    this.watchedCandidate = {
      ...candidate.servable,
      infer: (call) => this.inferOnCanary(call),
      // The call goes on to the stable version, which counts it.
      countRefusal: () => {},
    };
  }

  use<T>(work: Work<T>): Promise<T> {
    // The stable version is held in any case, since the call may fall back on it.
    return this.stable.resident.use(() =>
      this.config.mode === 'canary' && this.picks() ? this.useCanary(work) : work(this.watchedStable),
    );
  }

  isOf(
    stable: Resident | undefined,
    candidate: Resident | undefined,
    config: TrialConfig | undefined,
  ): boolean {
    const same = this.stable.resident === stable && this.candidate.resident === candidate;
    return same && isDeepStrictEqual(this.config, config);
  }

  /** Calls under way go on, but start no copies and reach no verdict. */
  end(): void {
    this.ended = true;
  }

  /** A failure is the canary's only if the stable version can answer the same call. Else it is the caller's. */
  private async useCanary<T>(work: Work<T>): Promise<T> {
    try {
      return await this.candidate.resident.use(() => work(this.watchedCandidate));
    } catch (error) {
      const kind = kindOf(error);
      if (kind === 'timeout') this.judge(error);
      if (kind === 'timeout' || kind === 'cancelled') throw error;
      const answer = await work(this.watchedStable);
      if (kind !== 'busy') this.judge(error);
      return answer;
    }
  }

  private async inferOnCanary(call: InferenceCall): Promise<NamedTensors> {
    const outputs = await timed(this.candidate, call);
    keepLoans(outputs);
    this.judge();
    this.copy(this.stable, call)?.then(
      (expected) => this.agreement(agreementPercent(expected, outputs)),
      () => {},
    );
    return outputs;
  }

  private async inferOnStable(call: InferenceCall): Promise<NamedTensors> {
    this.stable.requests(1);
    const outputs = await timed(this.stable, call).catch((error) => {
      if (kindOf(error) === 'internal' || kindOf(error) === 'timeout') this.stable.errors(1);
      throw error;
    });
    if (this.config.mode === 'shadow' && this.picks()) {
      keepLoans(outputs);
      this.copy(this.candidate, call)?.then(
        (actual) => {
          this.judge();
          this.agreement(agreementPercent(outputs, actual));
        },
        (error) => kindOf(error) === 'busy' || this.judge(error),
      );
    }
    return outputs;
  }

  private picks(): boolean {
    this.phase = (this.phase + GOLDEN_RATIO) % 1;
    return this.phase * 100 < this.config.percent;
  }

  /** Runs a call again, behind live ones, on the other version. */
  private copy(arm: Arm, { signature, inputs, outputs }: InferenceCall): Promise<NamedTensors> | undefined {
    const counterpart = arm.resident.servable.signatures.get(signature.name);
    const stateful = signature.statefulOp ?? counterpart?.statefulOp;
    if (this.ended || this.copies === MAX_COPIES || stateful !== undefined) return undefined;
    this.copies++;
    return arm.resident
      .use(async (servable) => {
        if (counterpart === undefined) {
          throw new TensorlaneError('invalid', `It has no signature ${quote(signature.name)}.`);
        }
        const call: InferenceCall = { signature: counterpart, inputs, outputs, priority: 'background' };
        return arm === this.candidate ? timed(arm, call) : servable.infer(call);
      })
      .finally(() => this.copies--);
  }

  /** Counts one of the newcomer's calls: a success, or else its `error`. */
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
    if (kept > Math.max(WINDOW_CALLS, minRequests) && this.outcomes.shift()) this.failures--;
    const calls = this.outcomes.length;
    if (this.ended || calls < minRequests || this.failures * 100 <= calls * maxErrorPercent) return;
    this.end();
    this.rollBack(
      `as a ${mode} it failed ${this.failures} of ${calls} calls, over the limit of ${maxErrorPercent}%. ` +
        `The last error: ${this.lastError}`,
    );
  }
}

function armOf(resident: Resident, metrics: Metrics): Arm {
  const labels = { model: resident.servable.name, version: resident.servable.version };
  return {
    resident,
    requests: metrics.series('VersionRequests', labels),
    errors: metrics.series('VersionErrors', labels),
    latency: metrics.series('VersionLatency', labels),
  };
}

async function timed({ resident, latency }: Arm, call: InferenceCall): Promise<NamedTensors> {
  const start = performance.now();
  const outputs = await resident.servable.infer(call);
  latency(performance.now() - start);
  return outputs;
}
