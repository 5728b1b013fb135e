import { isUtf8 } from 'node:buffer';
import { readFile } from 'node:fs/promises';
import { availableParallelism } from 'node:os';
import { basename } from 'node:path';
import type * as ort from 'onnxruntime-common';
import { messageOf, quote, quoteAll, TensorlaneError } from '../../../contracts/errors.ts';
import { ARRAY_TYPES, type DType, type NumericArray, type NumericDType } from '../../tensor/dtype.ts';
import { DEFAULT_SIGNATURE, type Signature, type TensorSpec } from '../../tensor/signature.ts';
import type { NamedTensors, Tensor } from '../../tensor/tensor.ts';
import type { ResidentModel } from '../host/answer-requests.ts';
import type { ModelSource } from '../host/messages.ts';
import { runFailure } from '../host/run-failure.ts';
import { withEnglishLocale } from './english-locale.ts';
import { type GraphFacts, readGraphFacts } from './graph-facts.ts';

export type OnnxRuntime = Pick<typeof ort, 'InferenceSession' | 'Tensor'>;
type ValueMetadata = ort.InferenceSession.ValueMetadata;

export async function loadSession(
  runtime: OnnxRuntime,
  { path, threads }: ModelSource,
  cuda: boolean,
): Promise<ResidentModel> {
  const create = (executionProviders: string[]): Promise<ort.InferenceSession> =>
    withEnglishLocale(() =>
      runtime.InferenceSession.create(path, {
        executionProviders,
        // Left to itself the runtime counts the machine's cores, not the container's, and pins threads to them.
        intraOpNumThreads: threads ?? availableParallelism(),
        logSeverityLevel: 3,
        // Threads that spin between runs would take the CPU from the process that decodes the next batch.
        extra: { session: { force_spinning_stop: '1' } },
      }),
    );

  const warnings: string[] = [];
  const onGpu = cuda
    ? await create(['cuda', 'cpu']).catch((error: unknown) => {
        warnings.push(
          `ONNX Runtime could not use the GPU, so the model runs on the CPU: ${messageOf(error)}`,
        );
      })
    : undefined;
  const session =
    onGpu ??
    (await create(['cpu']).catch((error: unknown) => {
      throw loadFailure(path, error);
    }));

  const signature = describe(session, readGraphFacts(await readFile(path)));
  const leftOut = session.outputMetadata.filter((value) => !isServable(value)).map(({ name }) => name);
  if (leftOut.length > 0) {
    warnings.push(
      `These outputs are not plain tensors, and are left out: ${quoteAll(leftOut)}. For a scikit-learn classifier, export it with options={"zipmap": False}.`,
    );
  }

  return {
    facts: {
      device: onGpu ? 'GPU (CUDA)' : 'CPU',
      signatures: new Map([[signature.name, signature]]),
      warnings,
    },
    async run(inputs: NamedTensors, outputs: readonly string[]): Promise<NamedTensors> {
      const feeds = Object.fromEntries(
        [...inputs].map(([name, tensor]) => [name, toRuntime(runtime, name, tensor)]),
      );
      const results = await session.run(feeds, outputs).catch((error: unknown) => {
        throw runFailure(error);
      });
      return new Map(outputs.map((name) => [name, fromRuntime(results[name] as ort.Tensor)]));
    },
    close: () => session.release(),
  };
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

function isServable(value: ValueMetadata): value is ort.InferenceSession.TensorValueMetadata {
  return value.isTensor && (value.type === 'string' || value.type in ARRAY_TYPES);
}

function describe(
  { inputMetadata, outputMetadata }: ort.InferenceSession,
  { ranked, rowMixingOp }: GraphFacts,
): Signature {
  const specs = (values: readonly ValueMetadata[]): TensorSpec[] =>
    values.filter(isServable).map(({ name, type, shape }) => ({
      name,
      dtype: type as DType,
      ...(shape.length > 0 || ranked.has(name)
        ? { shape: shape.map((size) => (typeof size === 'number' ? size : -1)) }
        : {}),
    }));
  const outputs = specs(outputMetadata);
  const obstacle =
    inputMetadata.find((value) => !isServable(value)) ??
    (outputs.length === 0 ? outputMetadata[0] : undefined);
  return {
    name: DEFAULT_SIGNATURE,
    inputs: specs(inputMetadata),
    outputs,
    rowMixingOp,
    unsupported: obstacle && `${quote(obstacle.name)} is not a plain tensor`,
  };
}

function toRuntime(runtime: OnnxRuntime, name: string, { dtype, shape, data }: Tensor): ort.Tensor {
  if (dtype !== 'string') return new runtime.Tensor(dtype as 'float32', data as Float32Array, shape);
  const texts = data.map((bytes, index) => {
    // The binding takes JavaScript strings, and ends each at its first NUL.
    if (isUtf8(bytes) && !bytes.includes(0)) return Buffer.from(bytes).toString();
    throw new TensorlaneError(
      'invalid',
      `Element ${index} of input ${quote(name)} is binary, but ONNX strings are UTF-8 text with no NUL.`,
    );
  });
  return new runtime.Tensor('string', texts, shape);
}

function fromRuntime({ type, dims, data }: ort.Tensor): Tensor {
  if (type === 'string')
    return { dtype: 'string', shape: dims, data: (data as string[]).map((text) => Buffer.from(text)) };
  return { dtype: type as NumericDType, shape: dims, data: data as NumericArray };
}
