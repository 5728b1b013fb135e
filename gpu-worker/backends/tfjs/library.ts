/**
 * The part of TF.js that is used here, and the conversion of its tensors. The package is fetched at run time, so its
 * own types are not at hand.
 */
import { invalid, quote } from '../../../contracts/errors.ts';
import { ARRAY_TYPES, type DType, isFloat } from '../../tensor/dtype.ts';
import type { Shape, Tensor } from '../../tensor/tensor.ts';

export type TfjsDType = 'float32' | 'int32' | 'bool' | 'string';
export type OneOrMany<Item> = Item | Item[];

/** `null` is any size. */
export type OpenShape = readonly (number | null)[];
type Operand = TfjsTensor | number | readonly number[];

type TensorOps = Record<'clone' | 'exp' | 'relu6' | 'toFloat', () => TfjsTensor> &
  Record<
    'add' | 'div' | 'leakyRelu' | 'matMul' | 'maximum' | 'mul' | 'reverse' | 'sub',
    (operand: Operand) => TfjsTensor
  >;

export interface TfjsTensor extends TensorOps {
  readonly dtype: TfjsDType;
  readonly shape: number[];
  dataSync(): Float32Array | Int32Array | Uint8Array;
  /** The elements of a string tensor. */
  bytes(): Promise<Uint8Array[]>;
  max(axes: readonly number[], keepDims: boolean): TfjsTensor;
  mean(axes: readonly number[], keepDims: boolean): TfjsTensor;
  pad(amounts: readonly [before: number, after: number][]): TfjsTensor;
  resizeBilinear(
    size: readonly [number, number],
    alignCorners: boolean,
    halfPixelCenters: boolean,
  ): TfjsTensor;
  split(count: number, axis: number): TfjsTensor[];
  unstack(axis: number): TfjsTensor[];
}

export interface SymbolicTensor {
  readonly dtype: TfjsDType;
  readonly shape: OpenShape;
  readonly sourceLayer: { readonly name: string };
}

export interface Variable {
  readonly shape: Shape;
  read(): TfjsTensor;
  write(value: TfjsTensor): void;
}

export interface Layer {
  readonly trainableWeights: Variable[];
  readonly nonTrainableWeights: Variable[];
  apply(inputs: OneOrMany<SymbolicTensor>): OneOrMany<SymbolicTensor>;
}

interface BaseLayer extends Layer {
  addWeight(
    name: string,
    shape: Shape,
    dtype: TfjsDType,
    initializer: object,
    regularizer: null,
    trainable: boolean,
  ): Variable;
}

export type LayerFactory = (settings: object) => Layer;

/** The layers that the code names. The rest are found through the table of Keras layers. */
type FactoryName =
  'add' | 'average' | 'concatenate' | 'conv1d' | 'gru' | 'multiply' | 'softmax' | 'upSampling2d';

interface Layers extends Readonly<Record<FactoryName, LayerFactory>> {
  readonly Layer: new (settings: object) => BaseLayer;
  activation(settings: {
    activation: string;
  }): Layer & { readonly activation: { apply(x: TfjsTensor): TfjsTensor } };
}

export interface LayersModel {
  readonly inputs: readonly SymbolicTensor[];
  readonly outputs: readonly SymbolicTensor[];
  readonly stateful: boolean;
  predictOnBatch(inputs: OneOrMany<TfjsTensor>): OneOrMany<TfjsTensor>;
  dispose(): void;
}

export interface GraphTensorInfo {
  readonly name: string;
  readonly dtype?: TfjsDType;
  readonly shape?: Shape;
}

export interface GraphModel {
  readonly inputs: readonly GraphTensorInfo[];
  readonly outputs: readonly GraphTensorInfo[];
  execute(inputs: Record<string, TfjsTensor>, outputs: string[]): OneOrMany<TfjsTensor>;
  executeAsync(inputs: Record<string, TfjsTensor>, outputs: string[]): Promise<OneOrMany<TfjsTensor>>;
  dispose(): void;
}

export interface WeightSpec {
  readonly name: string;
  readonly shape: Shape;
  readonly dtype: string;
  readonly quantization?: { readonly dtype: string };
}

/** A `model.json` with its weights read in. */
export interface Artifacts {
  readonly modelTopology: Readonly<Record<string, unknown>>;
  readonly weightSpecs: readonly WeightSpec[];
  readonly weightData: ArrayBuffer;
  readonly signature?: unknown;
  readonly userDefinedMetadata?: { readonly signature?: unknown };
}

/** A tensor as a kernel sees it. */
export interface TensorInfo {
  readonly dataId: object;
  readonly shape: Shape;
  readonly dtype: TfjsDType;
}

export interface KernelBackend {
  readSync(dataId: object): ArrayLike<unknown>;
  /** Gives the `dataId`. */
  write(values: ArrayLike<unknown>, shape: Shape, dtype: TfjsDType): object;
  disposeData(dataId: object): void;
}

export interface KernelCall {
  readonly inputs: (TensorInfo | undefined)[] | Record<string, TensorInfo | undefined>;
  readonly attrs: object;
  readonly backend: KernelBackend;
}

export interface Kernel {
  readonly kernelName: string;
  readonly backendName: string;
  readonly kernelFunc: (call: KernelCall) => OneOrMany<TensorInfo>;
}

export interface Tfjs
  extends Record<'add' | 'div' | 'mul' | 'sub', (left: Operand, right: Operand) => TfjsTensor> {
  KernelBackend: { readonly prototype: object };
  readonly layers: Layers;
  readonly initializers: { zeros(): object };
  readonly serialization: { readonly Serializable: new () => object; registerClass(kind: object): void };
  readonly io: {
    fromMemory(artifacts: Artifacts): object;
    decodeWeights(data: ArrayBuffer, specs: readonly WeightSpec[]): Record<string, TfjsTensor>;
  };
  tensor(values: ArrayLike<number> | readonly Uint8Array[], shape: Shape, dtype: TfjsDType): TfjsTensor;
  zeros(shape: Shape): TfjsTensor;
  conv2d(images: TfjsTensor, filter: TfjsTensor, stride: number, padding: 'valid'): TfjsTensor;
  sqrt(x: Operand): TfjsTensor;
  stack(tensors: readonly TfjsTensor[], axis: number): TfjsTensor;
  /** Frees the tensors that `compute` makes, but for its result. */
  tidy<Result>(compute: () => Result): Result;
  input(settings: { batchShape: OpenShape; dtype: TfjsDType }): SymbolicTensor;
  model(settings: { inputs: SymbolicTensor[]; outputs: SymbolicTensor[] }): LayersModel;
  loadLayersModel(source: object): Promise<LayersModel>;
  loadGraphModel(source: object): Promise<GraphModel>;
  /** Frees every tensor made between the two calls, but for those that were kept. */
  engine(): { startScope(): void; endScope(): void };
  dispose(tensors: unknown): void;
  registerBackend(name: string, create: () => object, priority: number): void;
  setBackend(name: string): Promise<boolean>;
  findBackend(name: string): KernelBackend;
  getKernel(kernelName: string, backendName: string): Kernel | undefined;
  getKernelsForBackend(backendName: string): Kernel[];
  registerKernel(kernel: Kernel): void;
  unregisterKernel(kernelName: string, backendName: string): void;
}

/** TF.js has one float type and one integer type. */
export function computedAs(dtype: DType): TfjsDType {
  if (dtype === 'string' || dtype === 'bool') return dtype;
  return isFloat(dtype) ? 'float32' : 'int32';
}

/**
 * The type that callers see, for one that a model declares. Integers keep their width, so that a client of the
 * original model still works. Floats are float32, which is all the precision there is.
 */
export function servedAs(declared: string | undefined): DType {
  const isKnown = declared === 'string' || (declared !== undefined && Object.hasOwn(ARRAY_TYPES, declared));
  return isKnown && !isFloat(declared as DType) ? (declared as DType) : 'float32';
}

/** Frees every TF.js tensor that `use` makes. `tf.tidy` does the same, but only for a function that does not await. */
export function inScope<Result>(tf: Tfjs, use: () => Promise<Result>): Promise<Result> {
  tf.engine().startScope();
  return use().finally(() => tf.engine().endScope());
}

export function toTfjs(tf: Tfjs, name: string, { dtype, shape, data }: Tensor): TfjsTensor {
  if (dtype === 'string') return tf.tensor(data, shape, 'string');
  if (dtype === computedAs(dtype)) return tf.tensor(data as Float32Array, shape, computedAs(dtype));
  const narrowed = new Int32Array(data.length);
  for (let index = 0; index < data.length; index++) {
    const value = Number(data[index]);
    narrowed[index] = value;
    if (narrowed[index] === value) continue;
    throw invalid(`Input ${quote(name)} holds ${data[index]}, but TF.js computes with 32-bit integers.`);
  }
  return tf.tensor(narrowed, shape, 'int32');
}

export async function fromTfjs(tensor: TfjsTensor, dtype: DType): Promise<Tensor> {
  const { shape } = tensor;
  if (dtype === 'string') return { dtype, shape, data: await tensor.bytes() };
  const values = tensor.dataSync();
  if (dtype === 'int64' || dtype === 'uint64') {
    return { dtype, shape, data: new ARRAY_TYPES[dtype](Array.from(values, BigInt)) };
  }
  return { dtype, shape, data: new ARRAY_TYPES[dtype](values) };
}
