import { kindOf, messageOf, quote, quoteAll, TensorlaneError } from '../../../contracts/errors.ts';
import type { ProcessingConfig } from '../../config/processing-config.ts';
import type { Metrics } from '../../platform/metrics.ts';
import { repaymentOf } from '../../tensor/loans.ts';
import { sampleInputs } from '../../tensor/sample.ts';
import type { Signature } from '../../tensor/signature.ts';
import type { NamedTensors, NumericTensor, Tensor } from '../../tensor/tensor.ts';
import { chooseSignature } from '../choose-signature.ts';
import type { InferenceCall, Servable } from '../servable.ts';
import { readClassNames } from './class-names.ts';
import { classesOutput } from './classes-output.ts';
import { embeddingOutput } from './embedding-output.ts';
import { imageInput } from './image-input.ts';
import { maskOutput } from './mask-output.ts';
import { piecesOf, runPieces } from './pieces.ts';
import { readSentenceSettings } from './sentence-transformers.ts';
import { type InputStep, misfit, type OutputStep, type Piece, type StepContext } from './step.ts';
import { findTokenInput, textInput } from './text-input.ts';

const MAX_PIECE_ROWS = 64;

export interface ProcessingContext extends StepContext {
  readonly metrics: Metrics;
}

interface Steps {
  readonly before: InputStep | undefined;
  readonly after: readonly OutputStep[];
  readonly maskNames: readonly string[] | undefined;
}

/** A signature that `withProcessing` made. */
export interface ProcessedSignature extends Signature {
  /** The output steps that it ends in. */
  readonly gives?: readonly ('classes' | 'embedding' | 'mask')[];
  readonly maskNames?: readonly string[];
}

/**
 * Puts the steps that the model's settings ask for round its default signature, and lists the model's own
 * as `raw`. Rejects, saying which setting to change, if they do not fit the model.
 */
export async function withProcessing(servable: Servable, context: ProcessingContext): Promise<Servable> {
  const { image, text, classes, embedding, mask }: ProcessingConfig = servable.config;
  if ([image, text, classes, embedding, mask].every((step) => step === undefined)) return servable;
  if (image !== undefined && text !== undefined) throw misfit('image and text are both set. Keep one.');

  const own = chooseSignature(servable);
  const maskNames = await readClassNames(context.read, 'mask.names', mask?.names);
  const mayBeSentenceModel = text !== undefined || embedding !== undefined;
  const sentence = await readSentenceSettings(mayBeSentenceModel ? context.read : async () => undefined);
  let before: InputStep | undefined;
  if (image !== undefined) before = await imageInput(own, image ?? {});
  if (text !== undefined) before = await textInput(servable, own, text ?? {}, sentence, context);
  try {
    const after: OutputStep[] = [];
    const ignored = [...servable.ignored];
    if (classes !== undefined) after.push(await classesOutput(own, classes ?? {}, context.read));
    if (embedding !== undefined) {
      const maskName = findTokenInput(own, 'mask', text)?.name;
      const leading = sentence.poolsPrompt ? 0 : (before?.promptTokens ?? 0);
      const warn = (message: string): void => {
        ignored.push(message);
        context.log.warn(`${servable.name} version ${servable.version}: ${message}`);
      };
      after.push(embeddingOutput(own, embedding ?? {}, sentence, { maskName, leading }, warn));
    }
    if (mask !== undefined) after.push(maskOutput(own, mask ?? {}, maskNames));
    return await withSteps({ ...servable, ignored }, own, { before, after, maskNames }, context.metrics);
  } catch (error) {
    await before?.close?.();
    throw error;
  }
}

async function withSteps(
  servable: Servable,
  own: Signature,
  { before, after, maskNames }: Steps,
  metrics: Metrics,
): Promise<Servable> {
  const config: Servable['config'] & ProcessingConfig = servable.config;
  const gives = (['classes', 'embedding', 'mask'] as const).filter((key) => config[key] !== undefined);
  const raw: Signature = { ...own, name: servable.signatures.has('raw') ? `raw_${own.name}` : 'raw' };
  const unfilled = own.inputs.filter(({ name }) => !before?.fills.includes(name));
  const signature: ProcessedSignature = {
    ...own,
    inputs: [...(before?.inputs ?? []), ...unfilled],
    outputs: after.length > 0 ? after.flatMap(({ outputs }) => outputs) : own.outputs,
    raw: before && raw,
    takes: before?.takes,
    gives,
    maskNames,
  };

  /** Runs the model on inputs that are ready for it, and then the steps whose outputs are wanted. */
  async function run(call: InferenceCall, piece: Omit<Piece, 'rows'>): Promise<NamedTensors> {
    const ready = { ...call, signature: own, inputs: piece.inputs, usefulRows: piece.usefulRows };
    if (after.length === 0) {
      const outputs = await servable.infer(ready);
      return before?.unpad?.(outputs, piece) ?? outputs;
    }
    const names = outputNamesOf(call, signature, raw);
    const steps = after.filter(({ outputs }) => outputs.some(({ name }) => names.includes(name)));
    const computed = await servable.infer({
      ...ready,
      outputs: [...new Set(steps.map(({ reads }) => reads))],
    });
    const finished = await Promise.all(
      steps.map((step) => step.finish(computed.get(step.reads) as NumericTensor, piece)),
    );
    repaymentOf(computed)?.();
    return new Map(finished.flatMap((outputs) => [...outputs]).filter(([name]) => names.includes(name)));
  }

  const fixedRows = own.inputs.some(({ name, shape }) => before?.fills.includes(name) && shape?.[0] === 1);
  const limits = { maxRows: servable.batched.has(own.name) && !fixedRows ? MAX_PIECE_ROWS : 1 };
  /** The samples of the load are not counted. */
  let loaded = false;

  async function prepareAndRun(call: InferenceCall, step: InputStep): Promise<NamedTensors> {
    let reachedModel = false;
    const truncated: number[] = [];
    const runPiece = (piece: Piece): Promise<NamedTensors> => {
      reachedModel = true;
      truncated.push(...(piece.truncated ?? []));
      return run(call, piece);
    };
    try {
      const outputs = await runPieces(piecesOf(call.inputs, step, limits), runPiece, step.takes);
      if (truncated.length > 0 && loaded) {
        metrics.series('TruncatedTexts', { model: servable.name })(truncated.length);
        call.onTruncated?.(truncated.sort((a, b) => a - b));
      }
      return outputs;
    } catch (error) {
      if (!reachedModel && call.priority !== 'background') servable.countRefusal(error);
      throw error;
    }
  }

  function infer(call: InferenceCall): Promise<NamedTensors> {
    if (call.signature.name === raw.name) return servable.infer({ ...call, signature: own });
    if (call.signature.name !== own.name) return servable.infer(call);
    if (before === undefined) return run(call, call);
    const sentTensors = before.fills.some((name) => (call.inputs.get(name)?.dtype ?? 'string') !== 'string');
    return sentTensors ? servable.infer({ ...call, signature: own }) : prepareAndRun(call, before);
  }

  for (const sample of before?.samples ?? [undefined]) await tryOnce(signature, before, sample, infer);
  loaded = true;
  return {
    ...servable,
    config: { ...config, signature: own.name, outputs: after.length > 0 ? undefined : config.outputs },
    signatures: new Map([...servable.signatures, [own.name, signature], [raw.name, raw]]),
    batched: new Set([...servable.batched, ...(servable.batched.has(own.name) ? [raw.name] : [])]),
    infer,
    close: () => servable.close().finally(before?.close),
  };
}

function outputNamesOf({ outputs }: InferenceCall, signature: Signature, raw: Signature): readonly string[] {
  const known = signature.outputs.map(({ name }) => name);
  const unknown = outputs?.find((name) => !known.includes(name));
  if (unknown === undefined) return outputs?.length ? outputs : known;
  throw new TensorlaneError(
    'invalid',
    `There is no output ${quote(unknown)}. The outputs are ${quoteAll(known)}; ` +
      `the model's own are in signature ${quote(raw.name)}.`,
  );
}

/** Many shapes show only in a run, and settings that do not fit should fail the load, not every call. */
async function tryOnce(
  signature: Signature,
  before: InputStep | undefined,
  sample: Uint8Array | undefined,
  infer: Servable['infer'],
): Promise<void> {
  if (signature.statefulOp !== undefined) return;
  const inputs = new Map<string, Tensor>(sampleInputs(signature, 1));
  for (const { name } of before?.inputs ?? []) {
    inputs.set(name, { dtype: 'string', shape: [1], data: [sample as Uint8Array] });
  }
  try {
    await infer({ signature, inputs, priority: 'background' });
  } catch (cause) {
    if (['precondition', 'device', 'busy'].includes(kindOf(cause))) throw cause;
    // Where some inputs were guessed, the guess may be what the model refused.
    if (before?.inputs.length !== signature.inputs.length) return;
    throw misfit(`the model refused a sample ${before.takes}: ${messageOf(cause)}`, { cause });
  }
}
