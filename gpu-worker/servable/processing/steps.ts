import { invalid, quote, quoteAll } from '../../../contracts/errors.ts';
import { isOnGpu } from '../../backends/backend.ts';
import { stepSettings } from '../../config/processing-config.ts';
import type { Metrics } from '../../platform/metrics.ts';
import { PREDICTION_OUTPUT } from '../../tensor/json/instances.ts';
import { releaseOutputs } from '../../tensor/output-memory.ts';
import { type Signature, TOKEN_COUNT_OUTPUT } from '../../tensor/signature.ts';
import { fromNumbers, type NamedTensors, type Tensor } from '../../tensor/tensor.ts';
import {
  chooseSignature,
  defaultSignature,
  type InferenceCall,
  type ModelInterface,
  rowsOf,
} from '../call.ts';
import { boxesOutput } from './boxes-output.ts';
import { classesOutput } from './classes-output.ts';
import { embeddingOutput } from './embedding-output.ts';
import { entitiesOutput, joinEntities } from './entities-output.ts';
import { postprocessStep, preprocessStep, type ResultStep } from './function-steps.ts';
import { imageInput } from './image-input.ts';
import { maskOutput } from './mask-output.ts';
import { readClassNames } from './model-files.ts';
import { runInPieces } from './pieces.ts';
import { scoreOutput } from './score-output.ts';
import { readSentenceSettings } from './sentence-transformers.ts';
import {
  type BareModel,
  type InputStep,
  type MaybeLater,
  misfit,
  type OutputStep,
  type Piece,
  type Prepared,
  type StepContext,
  type StepTensors,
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
  readonly countsTokens: boolean;
}

type RunPiece = (piece: Prepared) => Promise<NamedTensors>;

/** The steps of one version, in the order in which they run. */
interface Chain {
  readonly before: InputStep | undefined;
  readonly after: readonly OutputStep[];
  readonly last: ResultStep | undefined;
  /** What the model's files ask for that the steps do not do. */
  readonly ignored: readonly string[];
  readonly maskNames: readonly string[] | undefined;
}

/** The steps that a model's settings ask for, if any. Rejects, naming the setting to change, if they do not fit it. */
export async function createSteps(
  bare: BareModel,
  context: StepContext & { readonly metrics: Metrics },
): Promise<Steps | undefined> {
  // A backend that knows its model's task gives finished answers, and follows these settings itself.
  const isFinished = defaultSignature(bare)?.task !== undefined;
  const settings = isFinished ? {} : stepSettings(bare.config, bare.config.exported?.steps);
  const { image, text, classes, embedding, score, entities, boxes, mask } = settings;
  const { preprocess, postprocess } = bare.model.functions ?? {};
  if (Object.keys(settings).length === 0 && !preprocess && !postprocess) return undefined;
  if (image && text) throw misfit('image and text are both set. Keep one.');
  if (preprocess && (image || text))
    throw misfit(`${text ? 'text' : 'image'} is set, and model.py has a preprocess. Keep one.`);
  if (entities && !text) throw misfit('entities is set, and needs the text that they are in. Add "text:".');
  if (boxes && !image) throw misfit('boxes is set, and needs the image that they are in. Add "image:".');
  if (score && classes?.best) throw misfit('score and classes.best both give an output "score". Keep one.');

  const { read, log } = context;
  const own = chooseSignature(bare);
  const maskNames = await readClassNames(read, 'mask.names', mask?.names);
  const sentence = await readSentenceSettings(text || embedding ? read : async () => undefined);
  // Only entities can be joined from the windows of a long text.
  const windows = Object.keys(settings).join() === 'text,entities' && !postprocess;
  let before = preprocess && preprocessStep(preprocess, own, bare.config);
  if (image) before = await imageInput(own, image, isOnGpu(bare.model));
  if (text)
    before = await textInput(bare, own, text, sentence, { places: Boolean(entities), windows }, context);
  try {
    const after: OutputStep[] = [];
    const ignored: string[] = [];
    if (classes) after.push(await classesOutput(own, classes, read));
    if (embedding) {
      const unpooled = {
        maskName: findTokenInput(own, 'mask', text)?.name,
        skipsPrompt: !sentence.poolsPrompt,
      };
      const warn = (message: string): void => {
        ignored.push(message);
        log.warn(`${bare.name} version ${bare.version}: ${message}`);
      };
      after.push(embeddingOutput(own, embedding, sentence, unpooled, warn));
    }
    if (score) after.push(scoreOutput(own, score));
    if (entities && before?.vocabulary)
      after.push(await entitiesOutput(own, entities, before.vocabulary, read));
    if (boxes) after.push(await boxesOutput(own, boxes, read));
    if (mask) after.push(maskOutput(own, mask, maskNames));
    const last = postprocess && postprocessStep(postprocess, own);
    return new Steps(bare, own, { before, after, last, ignored, maskNames }, context.metrics);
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
  readonly before: InputStep | undefined;
  readonly ignored: readonly string[];
  private readonly after: readonly OutputStep[];
  private readonly last: ResultStep | undefined;
  private readonly raw: Signature;
  private readonly maxPieceRows: number;
  private readonly countsTokens: boolean;
  /** By a call that names no outputs. */
  private readonly usuallyWanted: Wanted;

  constructor(
    bare: ModelInterface,
    private readonly own: Signature,
    { before, after, last, ignored, maskNames }: Chain,
    private readonly metrics: Metrics,
  ) {
    const { name, version, config, signatures, batched } = bare;
    const raw: Signature = { ...own, name: signatures.has('raw') ? `raw_${own.name}` : 'raw' };
    const isFilled = ({ name }: { name: string }): boolean => before?.fills.includes(name) ?? false;
    const takesJson = before?.takes === 'json';
    const outputs = after.length > 0 ? after.flatMap((step) => step.outputs) : own.outputs;
    this.countsTokens =
      before?.takes === 'text' && !outputs.some(({ name }) => name === TOKEN_COUNT_OUTPUT.name);
    this.signature = {
      // Any JSON is an instance for `preprocess`, so no request or file is ever read as the model's own inputs.
      ...(takesJson ? { name: own.name, statefulOp: own.statefulOp } : { ...own, raw: before && raw }),
      inputs: [...(before?.inputs ?? []), ...own.inputs.filter((spec) => !isFilled(spec))],
      ...(before?.optionalInputs?.length && {
        optionalInputs: [...before.optionalInputs, ...(own.optionalInputs ?? [])],
      }),
      outputs: last ? [PREDICTION_OUTPUT] : outputs,
      ...(this.countsTokens && { optionalOutputs: [TOKEN_COUNT_OUTPUT] }),
      takes: before?.takes ?? own.takes,
      runsUserCode: takesJson || last !== undefined || own.runsUserCode,
      gives: last ? [] : [...(own.gives ?? []), ...after.map(({ gives }) => gives)],
      // What `postprocess` gives is the owner's own, whatever the model is for.
      ...(last && { task: undefined }),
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
    this.before = before;
    this.after = after;
    this.last = last;
    this.ignored = ignored;
    this.usuallyWanted = this.wantedFor([]);
  }

  /** A caller that sends the tensors which the input step would make gets the model's own outputs. */
  applyTo({ signature, inputs }: InferenceCall): boolean {
    if (signature === this.own || signature.name !== this.own.name) return false;
    return !this.before?.fills.some((name) => (inputs.get(name)?.dtype ?? 'string') !== 'string');
  }

  ownSignatureOf({ signature }: InferenceCall): Signature {
    return signature.name === this.own.name || signature.name === this.raw.name ? this.own : signature;
  }

  wantedBy({ outputs }: InferenceCall): Wanted {
    return outputs?.length ? this.wantedFor(outputs) : this.usuallyWanted;
  }

  private wantedFor(asked: readonly string[]): Wanted {
    const countsTokens = this.countsTokens && asked.includes(TOKEN_COUNT_OUTPUT.name);
    const outputs = countsTokens ? asked.filter((name) => name !== TOKEN_COUNT_OUTPUT.name) : asked;
    if (this.after.length === 0 && !this.last)
      return { names: outputs, steps: [], computed: outputs, countsTokens };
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
    return { names, steps, computed: [...new Set(steps.flatMap(({ reads }) => reads))], countsTokens };
  }

  /** Gives `run` each piece of the call once it is prepared, and joins the answers in the caller's order. */
  prepare(call: InferenceCall, run: RunPiece): Promise<NamedTensors> {
    const { before } = this;
    if (before === undefined) return run(call);
    const element = before.prepareOne && soleElement(call.inputs, before);
    const piece = element && before.prepareOne?.(element, call.signal);
    if (piece === undefined) return this.runPieces(call, before, run);
    return piece instanceof Promise ? piece.then(run) : run(piece);
  }

  private async runPieces(call: InferenceCall, before: InputStep, run: RunPiece): Promise<NamedTensors> {
    const truncated: number[] = [];
    const limits = { maxRows: this.maxPieceRows, signal: call.signal };
    const runPiece = (piece: Piece): Promise<NamedTensors> => {
      truncated.push(...(piece.truncated ?? []));
      return run(piece);
    };
    const outputs = await runInPieces(call.inputs, before, limits, runPiece, joinWindows);
    if (truncated.length > 0 && !call.uncounted) {
      this.metrics.series('TruncatedTexts', { model: this.offered.name })(truncated.length);
      call.onTruncated?.(truncated.sort((a, b) => a - b));
    }
    return outputs;
  }

  /** Turns the model's outputs for one piece into those that the caller wants. */
  finish(computed: NamedTensors, piece: Prepared, wanted: Wanted): MaybeLater<NamedTensors> {
    const outputs = this.applyOutputSteps(computed, piece, wanted);
    return this.last || wanted.countsTokens ? this.complete(outputs, piece, wanted) : outputs;
  }

  private async complete(
    given: MaybeLater<NamedTensors>,
    piece: Prepared,
    wanted: Wanted,
  ): Promise<NamedTensors> {
    const outputs = await given;
    const finished = this.last ? await this.last(outputs, rowsOf(piece)) : outputs;
    if (!wanted.countsTokens) return finished;
    const counts = piece.texts?.map(({ ids }) => ids.length) ?? [];
    return new Map(finished).set(TOKEN_COUNT_OUTPUT.name, fromNumbers('int32', [counts.length], counts));
  }

  private applyOutputSteps(
    computed: NamedTensors,
    piece: Prepared,
    { names, steps }: Wanted,
  ): MaybeLater<NamedTensors> {
    const [only, second] = steps;
    if (only === undefined) return this.before?.unpad?.(computed, piece) ?? computed;
    const apply = (step: OutputStep): MaybeLater<NamedTensors> =>
      step.finish(step.reads.map((name) => computed.get(name)) as unknown as StepTensors, piece);
    const gather = (results: readonly NamedTensors[]): NamedTensors => {
      releaseOutputs(computed);
      const finished = new Map<string, Tensor>();
      steps.forEach(({ outputs }, at) => {
        for (const { name } of outputs)
          if (names.includes(name)) finished.set(name, results[at]?.get(name) as Tensor);
      });
      return finished;
    };
    if (second !== undefined) return Promise.all(steps.map(async (step) => apply(step))).then(gather);
    const result = apply(only);
    return result instanceof Promise ? Promise.all([result]).then(gather) : gather([result]);
  }

  async close(): Promise<void> {
    await this.before?.close?.();
  }
}

/** The one string of a call that has no other, and no other input. */
function soleElement(inputs: NamedTensors, { inputs: [spec] }: InputStep): Uint8Array | undefined {
  const tensor = inputs.size === 1 && spec ? inputs.get(spec.name) : undefined;
  return tensor?.dtype === 'string' && tensor.data.length === 1 ? tensor.data[0] : undefined;
}

function joinWindows(output: string, windows: readonly Tensor[]): Tensor {
  if (output !== TOKEN_COUNT_OUTPUT.name) return joinEntities(windows);
  return fromNumbers('int32', [1], [windows.reduce((sum, { data }) => sum + Number(data[0]), 0)]);
}
