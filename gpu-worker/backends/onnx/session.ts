import { availableParallelism } from 'node:os';
import { basename } from 'node:path';
import { kindOf, messageOf, quote, TensorlaneError } from '../../../contracts/errors.ts';
import type { NamedTensors } from '../../tensor/tensor.ts';
import type { ResidentModel } from '../host/answer-requests.ts';
import type { ModelSource } from '../host/messages.ts';
import { runFailure } from '../host/run-failure.ts';
import { runsAtOnce } from '../runs-at-once.ts';
import { type OnnxRuntime, type Pointer, resultOf } from './c-api.ts';
import { describeSession } from './describe-session.ts';
import { withEnglishLocale } from './english-locale.ts';
import { readGraphFacts } from './graph-facts.ts';
import { fromNative, toNative } from './native-tensors.ts';

export async function loadSession(
  runtime: OnnxRuntime,
  { path, threads: wanted }: ModelSource,
  cuda: boolean,
): Promise<ResidentModel> {
  // Two runs on half the cores each get more done than one on all of them, whose threads wait for each other.
  const threads = wanted || Math.ceil(availableParallelism() / 2);
  const create = (onGpu: boolean): Promise<Pointer> =>
    withEnglishLocale(async () => createSession(runtime, path, threads, onGpu));

  const warnings: string[] = [];
  const onGpu = cuda
    ? await create(true).catch((error: unknown) => {
        warnings.push(
          `ONNX Runtime could not use the GPU, so the model runs on the CPU: ${messageOf(error)}`,
        );
      })
    : undefined;
  const session =
    onGpu ??
    (await create(false).catch((error: unknown) => {
      throw loadFailure(path, error);
    }));

  const graphFacts = readGraphFacts(path);
  const signature = describeSession(runtime, session, graphFacts, (warning) => warnings.push(warning));
  return {
    facts: {
      device: onGpu ? 'GPU (CUDA)' : 'CPU',
      signatures: new Map([[signature.name, signature]]),
      concurrency: runsAtOnce(threads),
      warnings,
    },
    run: (inputs, outputs) => runSession(runtime, session, inputs, outputs),
    close: async () => runtime.api.releaseSession(session),
  };
}

function createSession({ api, env }: OnnxRuntime, path: string, threads: number, onGpu: boolean): Pointer {
  const options = resultOf(api.createOptions);
  let cuda: Pointer | undefined;
  try {
    // Left to itself the runtime counts the machine's cores, not the container's, and pins threads to them.
    api.setThreads(options, threads);
    // Threads that spin between runs would take the CPU from the process that decodes the next batch.
    api.setOption(options, 'session.force_spinning_stop', '1');
    // A plan of memory is made and kept for each shape of input, and batches and texts come in many.
    api.disableMemoryPattern(options);
    if (onGpu) {
      cuda = resultOf(api.createCudaOptions);
      api.useCuda(options, cuda);
    }
    return resultOf((out) => api.createSession(env, path, options, out));
  } finally {
    if (cuda !== undefined) api.releaseCudaOptions(cuda);
    api.releaseOptions(options);
  }
}

async function runSession(
  runtime: OnnxRuntime,
  session: Pointer,
  inputs: NamedTensors,
  outputs: readonly string[],
): Promise<NamedTensors> {
  const { api } = runtime;
  const fed = new BigUint64Array(inputs.size);
  const fetched = new BigUint64Array(outputs.length);
  try {
    for (const [index, [name, tensor]] of [...inputs].entries()) fed[index] = toNative(runtime, name, tensor);
    await api.run(session, null, [...inputs.keys()], fed, fed.length, outputs, outputs.length, fetched);
    return new Map(outputs.map((name, index) => [name, fromNative(api, fetched[index] as Pointer)]));
  } catch (error) {
    throw kindOf(error) === 'invalid' ? error : runFailure(error);
  } finally {
    for (const value of [...fetched, ...fed]) if (value !== 0n) api.releaseValue(value);
  }
}

function loadFailure(path: string, cause: unknown): TensorlaneError {
  const reason = messageOf(cause).replace(`Load model from ${path} failed:`, '').trim();
  const remedy = /implementation for \w+\([1-6]\)/.test(reason)
    ? ' Opsets before 7 are not supported. Upgrade the model with onnx.version_converter.convert_version.'
    : '';
  return new TensorlaneError(
    'invalid',
    `ONNX Runtime cannot load ${quote(basename(path))}: ${reason.replace(/\.?$/, '.')}${remedy}`,
    { cause },
  );
}
