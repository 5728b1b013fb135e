import { invalid, kindOf, messageOf, quote, quoteAll, TensorlaneError } from '../../contracts/errors.ts';
import { isOnGpu, type TensorModel } from '../backends/backend.ts';
import { DATATYPES } from '../config/triton/data-types.ts';
import { declaredTensors } from '../config/triton/read-config.ts';
import type { EnsembleStep, TritonConfig } from '../config/triton/triton-config.ts';
import type { Lease } from '../servable/lease.ts';
import type { Servable } from '../servable/servable.ts';
import { adaptCall } from '../servable/triton/call.ts';
import { type Contract, contractOf, type TensorContract } from '../servable/triton/contract.ts';
import type { DType } from '../tensor/dtype.ts';
import { keepLoans } from '../tensor/loans.ts';
import { DEFAULT_SIGNATURE, type Signature } from '../tensor/signature.ts';
import type { NamedTensors, Tensor } from '../tensor/tensor.ts';
import type { ModelRef } from './status.ts';

/** Where an ensemble finds the models of its steps. */
export interface StepSource {
  acquire(ref: ModelRef, signal?: AbortSignal): Promise<Lease>;
}

/** An ensemble only waits for its steps, and they have queues of their own. */
const RUNS_AT_ONCE = 64;

/** What one step's model is like. */
interface Member {
  readonly step: EnsembleStep;
  readonly contract: Contract;
  readonly device: string;
  readonly joinsRows: boolean;
}

/** A model that calls others. Each run uses the versions that they serve at that moment. */
export async function loadEnsemble(
  name: string,
  config: TritonConfig,
  source: StepSource,
): Promise<TensorModel> {
  const { message, steps = [] } = config;
  const declared = declaredTensors(message);
  if (declared === undefined) throw invalid(`ensemble ${name} must list its inputs and outputs`);

  async function use<T>(step: EnsembleStep, work: (lease: Lease) => Promise<T> | T): Promise<T> {
    try {
      const lease = await source.acquire({ name: step.model, version: step.version });
      return await lease.use(work);
    } catch (cause) {
      // A missing step is not reported as `not-found`, since the ensemble that the caller named does exist.
      const kind = kindOf(cause) === 'not-found' ? 'unavailable' : kindOf(cause);
      const message = `in ensemble '${name}', step '${step.model}': ${messageOf(cause)}`;
      throw new TensorlaneError(kind, message, { cause });
    }
  }

  const members = await Promise.all(
    steps.map((step) => use(step, ({ servable }) => memberOf(step, servable))),
  );
  checkTypes(declared, members);
  const mixing = members.find(({ joinsRows }) => !joinsRows);
  const signature: Signature = {
    name: DEFAULT_SIGNATURE,
    ...declared,
    statefulOp: members.find(({ contract }) => contract.signature.statefulOp)?.contract.signature.statefulOp,
    rowMixingOp: mixing && `step ${mixing.step.model}`,
  };

  /** Each step starts once its inputs exist, and only if something wanted depends on it. */
  async function run(_: Signature, inputs: NamedTensors, outputs: readonly string[]): Promise<NamedTensors> {
    const started = new Map<EnsembleStep, Promise<NamedTensors>>();

    async function runStep(step: EnsembleStep): Promise<NamedTensors> {
      const stepInputs = await gather(Object.entries(step.inputs));
      return use(step, (lease) => callStep(lease, stepInputs, Object.keys(step.outputs)));
    }

    async function tensorCalled(tensor: string): Promise<Tensor> {
      for (const step of steps) {
        const output = Object.keys(step.outputs).find((key) => step.outputs[key] === tensor);
        if (output === undefined) continue;
        if (!started.has(step)) started.set(step, runStep(step));
        return (await started.get(step))?.get(output) as Tensor;
      }
      return inputs.get(tensor) as Tensor;
    }

    async function gather(names: readonly (readonly [string, string])[]): Promise<NamedTensors> {
      return new Map(
        await Promise.all(names.map(async ([key, tensor]) => [key, await tensorCalled(tensor)] as const)),
      );
    }

    return gather(outputs.map((output) => [output, output]));
  }

  return {
    kind: 'tensor',
    format: 'ensemble',
    isEnsemble: true,
    device: members.find(isOnGpu)?.device ?? 'CPU',
    tags: [],
    signatures: new Map([[signature.name, signature]]),
    concurrency: RUNS_AT_ONCE,
    labels: inheritedLabels(members),
    run,
    close: async () => {},
  };
}

async function callStep(lease: Lease, sent: NamedTensors, wanted: readonly string[]): Promise<NamedTensors> {
  const contract = contractOf(lease.servable);
  const { inputs, outputs, toClient } = adaptCall(lease.servable.name, contract, sent, wanted);
  const computed = await lease.infer({ signature: contract.signature, inputs, outputs });
  // The tensors outlive the lease: each may go to several steps, and to the caller too.
  keepLoans(computed);
  return toClient(computed);
}

function memberOf(step: EnsembleStep, servable: Servable): Member {
  const contract = contractOf(servable);
  const joinsRows = servable.batched.has(contract.signature.name);
  return { step, contract, device: servable.model.device, joinsRows };
}

/** Follows each tensor from its source to its uses, so that bad wiring fails the load and not every call. */
function checkTypes({ inputs, outputs }: Pick<Signature, 'inputs' | 'outputs'>, members: Member[]): void {
  const types = new Map<string, DType>(inputs.map(({ name, dtype }) => [name, dtype]));
  function expectType(tensor: string, dtype: DType, user: string): void {
    const given = types.get(tensor) as DType;
    if (given === dtype) return;
    throw badWiring(
      `the ensemble's tensor ${quote(tensor)} is ${DATATYPES[given]}, but ${user} is ${DATATYPES[dtype]}`,
    );
  }

  for (const member of members) {
    const { step, contract } = member;
    const unfed = contract.inputs.find(
      ({ name, optional }) => !optional && !Object.hasOwn(step.inputs, name),
    );
    for (const [key, tensor] of Object.entries(step.inputs)) {
      const { dtype } = find(member, 'input', key);
      expectType(tensor, dtype, `input ${quote(key)} of ${step.model}`);
    }
    if (unfed)
      throw badWiring(`the step for ${step.model} has no input_map for its input ${quote(unfed.name)}`);
    for (const [key, tensor] of Object.entries(step.outputs)) {
      types.set(tensor, find(member, 'output', key).dtype);
    }
  }
  for (const { name, dtype } of outputs) expectType(name, dtype, 'the output of that name');
}

function find({ step, contract }: Member, side: 'input' | 'output', key: string): TensorContract {
  const tensors = contract[`${side}s`];
  const found = tensors.find(({ name }) => name === key);
  if (found !== undefined) return found;
  throw badWiring(
    `${side}_map has the key ${quote(key)}, but the ${side}s of ${step.model} are ` +
      `${quoteAll(tensors.map(({ name }) => name))}. A key is the step's name for a tensor, and a value is the ensemble's`,
  );
}

function inheritedLabels(members: readonly Member[]): TensorModel['labels'] {
  return Object.fromEntries(
    members.flatMap(({ step, contract }) =>
      contract.outputs.flatMap(({ name, labels }) =>
        labels && Object.hasOwn(step.outputs, name) ? [[step.outputs[name], labels]] : [],
      ),
    ),
  );
}

function badWiring(message: string): TensorlaneError {
  return invalid(`config.pbtxt: ${message}`);
}
