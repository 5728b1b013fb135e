/** The part of TF.js that is used here. The package is fetched at run time, so its own types are not at hand. */
import type { Shape } from '../../tensor/tensor.ts';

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

/** Those that the code names. The rest are found through the table of Keras layers. */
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
