import * as z from 'zod';
import { TensorlaneError } from '../../../contracts/errors.ts';
import { MODEL_LIMITS } from '../../../contracts/limits.ts';
import type { GpuHealth } from '../../platform/gpu/health.ts';
import { ARRAY_TYPES, type DType } from '../../tensor/dtype.ts';
import type { LoadOptions } from '../backend.ts';
import { HostEnded, type HostProcess, type HostProgram } from './host-process.ts';
import { type CrashLimits, HostedModel, type ModelHandle } from './hosted-model.ts';
import type { ModelFacts, ModelSource, WithTensors } from './protocol.ts';
import { takeHost } from './spare-hosts.ts';

export interface HostLimits extends CrashLimits {
  /** Models past this many share processes, since each process costs memory and a CUDA context. */
  readonly processes: number;
  /** How long one load or run may take before its process is stopped. */
  readonly hangMs: number;
}

export const HOST_LIMITS: HostLimits = {
  processes: 4,
  hangMs: MODEL_LIMITS.hostedRunSeconds * 1000,
  crashes: 3,
  setAsideMs: 60_000,
};

/**
 * Runs one runtime's models on one device in child processes, so that they neither block nor crash the server.
 * A process starts for a model and ends with its last one.
 */
export class HostPool {
  private readonly modelCounts = new Map<HostProcess, number>();
  private lastId = 0;

  constructor(
    private readonly runtime: string,
    private readonly limits: HostLimits = HOST_LIMITS,
  ) {}

  async load(
    program: HostProgram,
    source: ModelSource,
    { log, gpu }: Pick<LoadOptions, 'log' | 'gpu'>,
  ): Promise<HostedModel> {
    const load = (): Promise<ModelHandle> => this.loadInHost(program, source, gpu?.health);
    const handle = await load().catch((error: unknown) => {
      throw error instanceof HostEnded ? error.asFailure(`Loading the model failed: ${this.runtime}`) : error;
    });
    for (const warning of handle.facts.warnings) log.warn(warning);
    return new HostedModel(handle, {
      ...this.limits,
      runtime: this.runtime,
      format: source.format,
      log,
      gpu,
      load,
      unload: (loaded) => this.unload(loaded),
    });
  }

  private async loadInHost(
    program: HostProgram,
    source: ModelSource,
    health: GpuHealth | undefined,
  ): Promise<ModelHandle> {
    const host = this.join(program);
    const id = ++this.lastId;
    try {
      await health?.check(this.runtime, () => checkDevice(host));
      return { host, id, facts: decodeFacts(await host.call('load', { model: id, source })) };
    } catch (error) {
      await this.leave(host);
      if (error instanceof HostEnded && error.blame === 'innocent')
        return this.loadInHost(program, source, health);
      throw error;
    }
  }

  private async unload({ host, id }: ModelHandle): Promise<void> {
    if (await this.leave(host)) return;
    await host.call('close', { model: id }).catch((error: unknown) => {
      if (!(error instanceof HostEnded)) throw error;
    });
  }

  /** Counts one more model in a process: a new one while there is room, or else the one with the fewest models. */
  private join(program: HostProgram): HostProcess {
    for (const host of this.modelCounts.keys()) if (host.ended) this.modelCounts.delete(host);
    const [emptiest] = [...this.modelCounts].sort(([, a], [, b]) => a - b);
    const [host, count] =
      emptiest !== undefined && this.modelCounts.size >= this.limits.processes
        ? emptiest
        : [takeHost(program, this.limits.hangMs), 0];
    this.modelCounts.set(host, count + 1);
    return host;
  }

  /** Counts one model less in a process. Stops the process if that was its last, and says whether it did. */
  private async leave(host: HostProcess): Promise<boolean> {
    const count = this.modelCounts.get(host) ?? 0;
    if (count > 1) {
      this.modelCounts.set(host, count - 1);
      return false;
    }
    this.modelCounts.delete(host);
    await host.stop();
    return true;
  }
}

const pools = new Map<string, HostPool>();

/** This process's one pool for a runtime on a device. Backends import it as they load, so that detecting needs no koffi. */
export function poolOf(runtime: string, device: 'cpu' | 'gpu'): HostPool {
  const key = `${runtime} ${device}`;
  const pool = pools.get(key) ?? new HostPool(runtime);
  pools.set(key, pool);
  return pool;
}

async function checkDevice(host: HostProcess): Promise<void> {
  await host.call('check', {}).catch((cause: unknown) => {
    if (!(cause instanceof HostEnded) || cause.blame === 'innocent') throw cause;
    throw new TensorlaneError('device', cause.deviceFault ?? `it ${cause.message}`, { cause });
  });
}

/** Reads the result of `load`. It is here and not beside `encodeFacts`, so that no host has to load zod. */
function decodeFacts(result: WithTensors): ModelFacts {
  const { tensors } = result;
  const specs = z.array(
    z.looseObject({
      name: z.string(),
      dtype: z.enum([...Object.keys(ARRAY_TYPES), 'string'] as DType[]),
      shape: z.array(z.number().min(-1)).optional(),
      defaultValue: z
        .string()
        .refine((name) => tensors.has(name), 'The result has no tensor of this name')
        .transform((name) => tensors.get(name))
        .optional(),
    }),
  );
  const signature = z.looseObject({
    name: z.string(),
    inputs: specs,
    optionalInputs: specs.optional(),
    outputs: specs,
    inputRanges: z
      .record(z.string(), z.tuple([z.number(), z.number()]))
      .transform((ranges) => new Map(Object.entries(ranges)))
      .optional(),
  });
  const { data, error } = z
    .object({
      device: z.string(),
      concurrency: z.int().min(1),
      signatures: z.array(signature).transform((all) => new Map(all.map((each) => [each.name, each]))),
      warnings: z.array(z.string()).default([]),
      copiesPerBucket: z.boolean().optional(),
      withheldOutputs: z.array(z.string()).optional(),
    })
    .safeParse(result);
  if (error === undefined) return data;
  throw new TensorlaneError('internal', `The host described the model wrongly: ${z.prettifyError(error)}`);
}
