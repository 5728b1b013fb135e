/** The `example` of model.yaml. It is the only input that a load gives to the owner's own code. */
import { kindOf, messageOf } from '../../contracts/errors.ts';
import type { ServingConfig } from '../config/model-config.ts';
import { runWithBareValues } from '../tensor/bare-values.ts';
import { InstanceDecoder } from '../tensor/json/instance-decoder.ts';
import { instanceInputs } from '../tensor/json/instances.ts';
import { JsonReader } from '../tensor/json/reader.ts';
import { type Signature, withInputsNamed } from '../tensor/signature.ts';
import {
  distance,
  joinRows,
  mapTensors,
  type NamedTensors,
  sliceRows,
  type Tensor,
} from '../tensor/tensor.ts';
import { type Caller, chooseSignature } from './call.ts';
import { misfit } from './processing/step.ts';

/** How far a number may move, as a share of its size. Kernels round differently at another batch size. */
const CPU_ROUNDING = 1e-4;
const GPU_ROUNDING = 0.02;
/** Numbers nearer than this to each other are the same, however small they are. */
const NEGLIGIBLE = 1e-6;

type Run = (inputs: NamedTensors) => Promise<NamedTensors>;

/** One instance of the example, as the inputs of a call. */
export function exampleInputs(signature: Signature, config: ServingConfig, instance: string): NamedTensors {
  if (signature.takes === 'json') return instanceInputs([Buffer.from(instance)]);
  const keys = signature.optionalInputs
    ? Object.keys(Object(new JsonReader(Buffer.from(instance)).readValue()))
    : [];
  const decoder = new InstanceDecoder(withInputsNamed(signature, keys), config);
  decoder.add(new JsonReader(Buffer.from(instance)));
  return decoder.take();
}

/** Runs each instance as a request would, so that a version which cannot answer its own example does not load. */
export async function runExample({ servable, infer }: Caller): Promise<void> {
  const { config } = servable;
  for (const [index, instance] of config.example?.entries() ?? []) {
    const signature = chooseSignature(servable);
    const run: Run = (inputs) => infer({ signature, inputs, priority: 'background' });
    try {
      const inputs = exampleInputs(signature, config, instance);
      if (signature.statefulOp === undefined) await runWithBareValues(signature, inputs, run);
    } catch (cause) {
      if (kindOf(cause) === 'device' || kindOf(cause) === 'busy') throw cause;
      throw misfit(`example is a list of instances, and [${index}] in it failed: ${messageOf(cause)}`, {
        cause,
      });
    }
  }
}

/**
 * Says why calls to the owner's code must not be joined, unless the example shows that they may be. Each instance must
 * get the answer that it gets alone, in whatever order and company it runs.
 */
export async function probeUserCode(
  signature: Signature,
  config: ServingConfig,
  run: Run,
  onGpu: boolean,
): Promise<string | undefined> {
  // Among copies of itself, an instance is the mean, the largest and the smallest of its batch, just as it is alone.
  const instances = [...new Set(config.example)];
  if (instances.length < 2)
    return 'its rows are not known to be independent. To have that tested, list two or more different instances under "example" in model.yaml';

  const tolerance = onGpu ? GPU_ROUNDING : CPU_ROUNDING;
  const agree = (a: NamedTensors, b: NamedTensors): boolean =>
    signature.outputs.every(({ name, holds }) => {
      const pair = [a.get(name), b.get(name)] as [Tensor, Tensor];
      return holds === 'json'
        ? isClose(...(pair.map(parse) as [unknown, unknown]), tolerance)
        : distance(...pair) <= tolerance;
    });
  try {
    const rows: { inputs: NamedTensors; alone: NamedTensors }[] = [];
    for (const instance of instances) {
      const inputs = exampleInputs(signature, config, instance);
      rows.push({ inputs, alone: await run(inputs) });
    }
    for (const { inputs, alone } of rows)
      if (!agree(alone, await run(inputs)))
        return 'its answer to the example changes from one run to the next';

    for (const batch of [rows, [...rows.toReversed(), ...rows.slice(0, 1)]]) {
      const outputs = await run(joinRows(batch.map(({ inputs }) => inputs)));
      if ([...outputs.values()].some(({ shape }) => shape[0] !== batch.length))
        return 'its outputs do not have one row for each row of input';
      const rowAt = (row: number): NamedTensors =>
        mapTensors(outputs, (tensor) => sliceRows(tensor, row, row + 1));
      if (!batch.every(({ alone }, row) => agree(alone, rowAt(row))))
        return 'its answer to an instance of the example changes with the instances beside it';
    }
    return undefined;
  } catch (error) {
    if (kindOf(error) === 'device') throw error;
    return `it failed on the example (${messageOf(error).slice(0, 200)})`;
  }
}

function parse({ data }: Tensor): unknown {
  return (data as readonly Uint8Array[]).map((text) => new JsonReader(text).readValue());
}

/** Whether two JSON values differ only by rounding. A number in a list is measured against the largest of that list. */
function isClose(a: unknown, b: unknown, tolerance: number, scale = 0): boolean {
  if (Object.is(a, b)) return true;
  if (typeof a === 'number' && typeof b === 'number') {
    const mayBeRounded = Number.isFinite(a) && !(Number.isInteger(a) && Number.isInteger(b));
    return (
      a === b || (mayBeRounded && Math.abs(a - b) <= NEGLIGIBLE + tolerance * Math.max(scale, Math.abs(a)))
    );
  }
  if (typeof a !== 'object' || typeof b !== 'object' || a === null || b === null) return false;
  const sizeOf = (item: unknown): number =>
    Number.isFinite(item) && !Number.isInteger(item) ? Math.abs(item as number) : 0;
  const largest = Array.isArray(a) ? a.reduce((most, item) => Math.max(most, sizeOf(item)), 0) : 0;
  const members = Object.entries(a);
  return (
    members.length === Object.keys(b).length &&
    members.every(([key, item]) => isClose(item, Reflect.get(b, key), tolerance, largest))
  );
}
