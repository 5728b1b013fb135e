import koffi from 'koffi';
import { quote, quoteAll } from '../../../contracts/errors.ts';
import { DEFAULT_SIGNATURE, type Signature, type TensorSpec } from '../../tensor/signature.ts';
import { type OnnxRuntime, type Pointer, resultOf } from './c-api.ts';
import type { GraphFacts } from './graph-facts.ts';
import { type Layout, readLayout } from './native-tensors.ts';

interface Endpoint extends Partial<Layout> {
  readonly name: string;
}

/** A session's one signature. `warn` is told of outputs that it leaves out and no setting could add. */
export function describeSession(
  runtime: OnnxRuntime,
  session: Pointer,
  { ranked, rowMixingOp, optionalInputs, mapOutputs }: GraphFacts,
  warn: (message: string) => void,
): Signature {
  const specsOf = (endpoints: readonly Endpoint[]): TensorSpec[] =>
    endpoints.flatMap(({ name, dtype, shape = [] }) =>
      dtype === undefined ? [] : { name, dtype, ...((shape.length > 0 || ranked.has(name)) && { shape }) },
    );
  const unservable = (endpoints: readonly Endpoint[]): string[] =>
    endpoints.filter(({ dtype }) => dtype === undefined).map(({ name }) => name);

  const inputs = endpointsOf(runtime, session, 'input').filter(
    ({ name }) => !optionalInputs.some((spec) => spec.name === name),
  );
  const outputs = endpointsOf(runtime, session, 'output');
  const leftOut = unservable(outputs);
  const unexplained = leftOut.filter((name) => !mapOutputs.some((map) => map.name === name));
  if (unexplained.length > 0) {
    warn(`These outputs are not plain tensors, and are left out: ${quoteAll(unexplained)}`);
  }
  const obstacle = unservable(inputs)[0] ?? (leftOut.length === outputs.length ? leftOut[0] : undefined);
  return {
    name: DEFAULT_SIGNATURE,
    inputs: specsOf(inputs),
    optionalInputs: optionalInputs.length > 0 ? optionalInputs : undefined,
    outputs: specsOf(outputs),
    rowMixingOp,
    unsupported:
      obstacle && `${quote(obstacle)} is a sequence or a map. Export the model with tensors in its place.`,
  };
}

function endpointsOf(
  { api, allocator }: OnnxRuntime,
  session: Pointer,
  side: 'input' | 'output',
): Endpoint[] {
  const length = Number(resultOf((out) => api[`${side}Count`](session, out)));
  return Array.from({ length }, (_, index) => {
    const text = resultOf((out) => api[`${side}Name`](session, index, allocator, out));
    const name: string = koffi.decode(text, 'char', -1);
    api.free(allocator, text);
    const type = resultOf((out) => api[`${side}Type`](session, index, out));
    const layout = resultOf((out) => api.layoutOfType(type, out));
    const endpoint = layout === 0n ? { name } : { name, ...readLayout(api, layout) };
    api.releaseType(type);
    return endpoint;
  });
}
