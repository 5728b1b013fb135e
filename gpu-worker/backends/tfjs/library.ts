/** The part of TF.js that is used here. The package is fetched at run time, so its own types are not at hand. */
import type { Shape } from '../../tensor/tensor.ts';

export type TfjsDType = 'float32' | 'int32' | 'bool' | 'string';
export type OneOrMany<Item> = Item | Item[];

export interface TfjsTensor {
  readonly dtype: TfjsDType;
  readonly shape: number[];
  dataSync(): Float32Array | Int32Array | Uint8Array;
  /** The elements of a string tensor. */
  bytes(): Promise<Uint8Array[]>;
}

export interface SymbolicTensor {
  readonly dtype: TfjsDType;
  readonly shape: readonly (number | null)[];
  readonly sourceLayer: { readonly name: string };
}

export interface Variable {
  readonly shape: Shape;
  write(value: TfjsTensor): void;
}

export interface Layer {
  readonly trainableWeights: Variable[];
  readonly nonTrainableWeights: Variable[];
  apply(inputs: OneOrMany<SymbolicTensor>): OneOrMany<SymbolicTensor>;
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

export interface Tfjs {
  readonly layers: Readonly<Record<string, (settings: object) => Layer>>;
  readonly io: {
    fromMemory(artifacts: Artifacts): object;
    decodeWeights(data: ArrayBuffer, specs: readonly WeightSpec[]): Record<string, TfjsTensor>;
  };
  tensor(values: ArrayLike<number> | readonly Uint8Array[], shape: Shape, dtype: TfjsDType): TfjsTensor;
  input(settings: { batchShape: readonly (number | null)[]; dtype: TfjsDType }): SymbolicTensor;
  model(settings: { inputs: SymbolicTensor[]; outputs: SymbolicTensor[] }): LayersModel;
  loadLayersModel(source: object): Promise<LayersModel>;
  loadGraphModel(source: object): Promise<GraphModel>;
  /** Frees every tensor made between the two calls, but for those that were kept. */
  engine(): { startScope(): void; endScope(): void };
  dispose(tensors: unknown): void;
  registerBackend(name: string, create: () => object, priority: number): void;
  setBackend(name: string): Promise<boolean>;
  getBackend(): string;
}
