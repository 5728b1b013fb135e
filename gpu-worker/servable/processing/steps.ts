import { invalid, quote, quoteAll } from '../../../contracts/errors.ts';
import type { Metrics } from '../../platform/metrics.ts';
import { PREDICTION_OUTPUT } from '../../tensor/json/instances.ts';
import { releaseOutputs } from '../../tensor/output-memory.ts';
import type { Signature } from '../../tensor/signature.ts';
import type { NamedTensors, NumericTensor } from '../../tensor/tensor.ts';
import { chooseSignature, type InferenceCall, type ModelInterface, rowsOf } from '../call.ts';
import { classesOutput } from './classes-output.ts';
import { embeddingOutput } from './embedding-output.ts';
import { postprocessStep, preprocessStep, type ResultStep } from './function-steps.ts';
import { imageInput } from './image-input.ts';
import { maskOutput } from './mask-output.ts';
import { readClassNames } from './model-files.ts';
import { runInPieces } from './pieces.ts';
import { readSentenceSettings } from './sentence-transformers.ts';
import {
  type BareModel,
  type InputStep,
  misfit,
  type OutputStep,
  type Prepared,
  type StepContext,
} from './step.ts';
import { findTokenInput, textInput } from './text-input.ts';

const MAX_PIECE_ROWS = 64;

/** The signature that has steps around it. */
export interface ProcessedSignature extends Signature {
  readonly maskNames?: readonly string[];
}

/** The outputs that one call asks for. */
interface Wanted {
  readonly names: readonly string[];
  readonly steps: readonly OutputStep[];
  /** What the model has to compute for them. */
  readonly computed: readonly string[] | undefined;
}

/** The steps that a model's settings ask for, if any. Rejects, naming the setting to change, if they do not fit it. */
export async function createSteps(
  bare: BareModel,
  context: StepContext & { readonly metrics: Metrics },
): Promise<Steps | undefined> {
  const { image, text, classes, embedding, mask } = bare.config;
  const { preprocess, postprocess } = bare.model.functions ?? {};
  if ([image, text, classes, embedding, mask, preprocess, postprocess].every((step) => step === undefined))
    return undefined;
  if (image !== undefined && text !== undefined) throw misfit('image and text are both set. Keep one.');
  if (preprocess && (image !== undefined || text !== undefined))
    throw misfit(`${text === undefined ? 'image' : 'text'} is set, and model.py has a preprocess. Keep one.`);

  const own = chooseSignature(bare);
  const maskNames = await readClassNames(context.read, 'mask.names', mask?.names);
  const mayBeSentenceModel = text !== undefined || embedding !== undefined;
  const sentence = await readSentenceSettings(mayBeSentenceModel ? context.read : async () => undefined);
  let before = preprocess && preprocessStep(preprocess, own, bare.config);
  if (image !== undefined) before = await imageInput(own, image ?? {});
  if (text !== undefined) before = await textInput(bare, own, text ?? {}, sentence, context);
  try {
    const after: OutputStep[] = [];
    const ignored: string[] = [];
    if (classes !== undefined) after.push(await classesOutput(own, classes ?? {}, context.read));
    if (embedding !== undefined) {
      const maskName = findTokenInput(own, 'mask', text)?.name;
      const leading = sentence.poolsPrompt ? 0 : (before?.promptTokens ?? 0);
      const warn = (message: string): void => {
        ignored.push(message);
        context.log.warn(`${bare.name} version ${bare.version}: ${message}`);
      };
      after.push(embeddingOutput(own, embedding ?? {}, sentence, { maskName, leading }, warn));
    }
    if (mask !== undefined) after.push(maskOutput(own, mask ?? {}, maskNames));
    return new Steps(
      bare,
      own,
      before,
      after,
      postprocess && postprocessStep(postprocess, own),
      ignored,
      maskNames,
      context.metrics,
    );
  } catch (error) {
    await before?.close?.();
    throw error;
  }
}

/** What is done before and after a model's default signature. The signature itself stays callable, as `raw`. */
export class Steps {
  /** The model as its callers see it. */
  readonly offered: ModelInterface;
  readonly signature: ProcessedSignature;
  private readonly raw: Signature;
  private readonly maxPieceRows: number;

  constructor(
    bare: ModelInterface,
    private readonly own: Signature,
    readonly before: InputStep | undefined,
    private readonly after: readonly OutputStep[],
    private readonly last: ResultStep | undefined,
    /** What the model's files ask for that the steps do not do. */
    readonly ignored: readonly string[],
    maskNames: readonly string[] | undefined,
    private readonly metrics: Metrics,
  ) {
    const { name, version, config, signatures, batched } = bare;
    const raw: Signature = { ...own, name: signatures.has('raw') ? `raw_${own.name}` : 'raw' };
    const isFilled = ({ name }: { name: string }): boolean => before?.fills.includes(name) ?? false;
    const takesJson = before?.takes === 'json';
    const outputs = after.length > 0 ? after.flatMap((step) => step.outputs) : own.outputs;
    this.signature = {
      // Any JSON is an instance for `preprocess`, so no request or file is ever read as the model's own inputs.
      ...(takesJson ? { name: own.name, statefulOp: own.statefulOp } : { ...own, raw: before && raw }),
      inputs: [...(before?.inputs ?? []), ...own.inputs.filter((spec) => !isFilled(spec))],
      outputs: last ? [PREDICTION_OUTPUT] : outputs,
      takes: before?.takes ?? own.takes,
      runsUserCode: takesJson || last !== undefined || own.runsUserCode,
      gives: (['classes', 'embedding', 'mask'] as const).filter((key) => !last && config[key] !== undefined),
      maskNames,
    };
    this.offered = {
      name,
      version,
      config: {
        ...config,
        signature: own.name,
        outputs: after.length > 0 || last ? undefined : config.outputs,
      },
      signatures: new Map([...signatures, [own.name, this.signature], [raw.name, raw]]),
      batched: new Set([...batched, ...(batched.has(own.name) ? [raw.name] : [])]),
    };
    const takesOneRow = own.inputs.some((spec) => isFilled(spec) && spec.shape?.[0] === 1);
    this.maxPieceRows = batched.has(own.name) && !takesOneRow ? MAX_PIECE_ROWS : 1;
    this.raw = raw;
  }

  /** A caller that sends the tensors which the input step would make gets the model's own outputs. */
  applyTo({ signature, inputs }: InferenceCall): boolean {
    if (signature === this.own || signature.name !== this.own.name) return false;
    return !this.before?.fills.some((name) => (inputs.get(name)?.dtype ?? 'string') !== 'string');
  }

  ownSignatureOf({ signature }: InferenceCall): Signature {
    return signature.name === this.own.name || signature.name === this.raw.name ? this.own : signature;
  }

  wantedBy({ outputs = [] }: InferenceCall): Wanted {
    if (this.after.length === 0 && !this.last) return { names: outputs, steps: [], computed: outputs };
    const known = this.signature.outputs.map(({ name }) => name);
    const unknown = outputs.find((name) => !known.includes(name));
    if (unknown !== undefined) {
      throw invalid(
        `There is no output ${quote(unknown)}. The outputs are ${quoteAll(known)}; ` +
          `the model's own are in signature ${quote(this.raw.name)}.`,
      );
    }
    const ofSteps = this.after.flatMap((step) => step.outputs.map(({ name }) => name));
    const names = outputs.length > 0 && !this.last ? outputs : ofSteps;
    const steps = this.after.filter((step) => step.outputs.some(({ name }) => names.includes(name)));
    return { names, steps, computed: [...new Set(steps.map(({ reads }) => reads))] };
  }

  /** Gives `run` each piece of the call once it is prepared, and joins the answers in the caller's order. */
  async prepare(call: InferenceCall, run: (piece: Prepared) => Promise<NamedTensors>): Promise<NamedTensors> {
    const { before } = this;
    if (before === undefined) return run(call);
    const truncated: number[] = [];
    const limits = { maxRows: this.maxPieceRows, signal: call.signal };
    const outputs = await runInPieces(call.inputs, before, limits, (piece) => {
      truncated.push(...(piece.truncated ?? []));
      return run(piece);
    });
    if (truncated.length > 0 && !call.uncounted) {
      this.metrics.series('TruncatedTexts', { model: this.offered.name })(truncated.length);
      call.onTruncated?.(truncated.sort((a, b) => a - b));
    }
    return outputs;
  }

  /** Turns the model's outputs for one piece into those that the caller wants. */
  async finish(computed: NamedTensors, piece: Prepared, wanted: Wanted): Promise<NamedTensors> {
    const outputs = await this.applyOutputSteps(computed, piece, wanted);
    return this.last?.(outputs, rowsOf(piece)) ?? outputs;
  }

  private async applyOutputSteps(
    computed: NamedTensors,
    piece: Prepared,
    { names, steps }: Wanted,
  ): Promise<NamedTensors> {
    if (steps.length === 0) return this.before?.unpad?.(computed, piece) ?? computed;
    const finished = await Promise.all(
      steps.map((step) => step.finish(computed.get(step.reads) as NumericTensor, piece)),
    );
    releaseOutputs(computed);
    return new Map(finished.flatMap((outputs) => [...outputs]).filter(([name]) => names.includes(name)));
  }

  async close(): Promise<void> {
    await this.before?.close?.();
  }
}
