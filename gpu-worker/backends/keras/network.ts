import { invalid, quote } from '../../../contracts/errors.ts';
import { formatShape, type Shape } from '../../tensor/tensor.ts';
import {
  computedAs,
  type Layer,
  type LayersModel,
  type OpenShape,
  type SymbolicTensor,
  servedAs,
  type Tfjs,
  type Variable,
} from '../tfjs/library.ts';
import type { Naming } from '../tfjs/resident.ts';
import { arithmeticOf, operationOf } from './added-layers.ts';
import {
  type Call,
  callsOf,
  isModel,
  type KerasLayer,
  layersOf,
  leavesOf,
  nameOf,
  referencesIn,
  type TensorReference,
  Untranslatable,
} from './architecture.ts';
import type { StoredWeights } from './keras-file.ts';
import { checkLayer, createLayer, registerActivations } from './layers.ts';

/** A Keras architecture rebuilt from TF.js layers, with nested models laid flat and no weights yet. */
export interface Network {
  readonly model: LayersModel;
  readonly inputs: readonly Naming[];
  readonly outputs: readonly Naming[];
  readonly layers: ReadonlyMap<KerasLayer, Layer>;
}

/** The layers that take a list of inputs. */
const MERGES = /^(Add|Average|Concatenate|Dot|Maximum|Minimum|Multiply|Subtract)$/;

/** Whether `buildNetwork` would succeed, as far as that shows without TF.js. */
export function isTranslatable(root: KerasLayer, kerasMajor: number): boolean {
  try {
    checkRoot(root);
    inputsOf(root);
    for (const layer of leavesOf(root)) {
      if (layer.class_name === 'InputLayer' || operationOf(layer, 0)) continue;
      checkLayer(layer, kerasMajor);
      for (const [index, call] of callsOf(layer).entries()) {
        if (!operationOf(layer, index)) checkKeywords(nameOf(layer), call);
      }
    }
    return true;
  } catch (error) {
    if (error instanceof Untranslatable) return false;
    throw error;
  }
}

function checkRoot(root: KerasLayer): void {
  if (!isModel(root) || layersOf(root).length === 0)
    throw new Untranslatable(`The model is a subclass, ${quote(root.class_name)}`);
}

export function buildNetwork(tf: Tfjs, root: KerasLayer, kerasMajor: number): Network {
  checkRoot(root);
  registerActivations(tf);
  const layers = new Map<KerasLayer, Layer>();

  function apply(layer: KerasLayer, inputs: SymbolicTensor[]): SymbolicTensor[] {
    if (layer.class_name === 'InputLayer') return inputs;
    if (layer.class_name === 'Sequential')
      return layersOf(layer).reduce((flow, next) => apply(next, flow), inputs);
    if (isModel(layer)) return applyFunctional(layer, inputs);
    const built = layers.get(layer) ?? createLayer(tf, layer, kerasMajor);
    layers.set(layer, built);
    const merges = MERGES.test(layer.class_name);
    if (!merges && inputs.length !== 1)
      throw new Untranslatable(`Layer ${quote(nameOf(layer))} is called with ${inputs.length} inputs`);
    return [built.apply(merges ? inputs : (inputs[0] as SymbolicTensor))].flat();
  }

  function applyFunctional(model: KerasLayer, inputs: SymbolicTensor[]): SymbolicTensor[] {
    const byName = new Map(layersOf(model).map((layer) => [nameOf(layer), layer]));
    const outputs = referencesIn(model.config.output_layers).map(({ reference }) => reference);
    const results = new Map<string, SymbolicTensor[]>();
    for (const [index, { reference }] of referencesIn(model.config.input_layers).entries()) {
      results.set(`${reference[0]}/0`, [inputs[index] as SymbolicTensor]);
    }

    /** A nested model's own graph counts as its call 0: always in Keras 2, and in Keras 3 only among outputs. */
    function firstCall(layer: KerasLayer, isOutput: boolean): number {
      if (!isModel(layer)) return 0;
      if (kerasMajor >= 3) return isOutput && layer.class_name !== 'Sequential' ? 1 : 0;
      const inbound = layersOf(model).flatMap((each) => callsOf(each).flatMap((call) => call.inputs));
      const last = callsOf(layer).length;
      return [...inbound, ...outputs].some(([name, call]) => name === nameOf(layer) && call === last) ? 1 : 0;
    }

    function resolve([name, stored, output]: TensorReference, isOutput: boolean): SymbolicTensor {
      const layer = byName.get(name) as KerasLayer;
      const calls = callsOf(layer);
      const index = calls.length <= 1 ? 0 : stored - firstCall(layer, isOutput);
      const key = `${name}/${index}`;
      if (!results.has(key)) {
        const call = calls[index] as Call;
        const arithmetic = arithmeticOf(tf, layer, index);
        const feeds = (arithmetic ?? call).inputs.map((reference) => resolve(reference, false));
        results.set(key, arithmetic ? [arithmetic.layer.apply(feeds)].flat() : apply(layer, feeds));
        if (arithmetic === undefined) checkKeywords(name, call);
      }
      return results.get(key)?.[output] as SymbolicTensor;
    }

    return outputs.map((reference) => resolve(reference, true));
  }

  const specs = inputsOf(root);
  const inputs = specs.map(({ batchShape, dtype }) => tf.input({ batchShape, dtype: computedAs(dtype) }));
  const outputs = apply(root, inputs);
  const lastName = nameOf(layersOf(root).at(-1) as KerasLayer);
  const outputNames = referencesIn(root.config.output_layers).map(
    ({ reference, key }) => key ?? reference[0],
  );
  return {
    model: tf.model({ inputs, outputs }),
    inputs: specs,
    outputs: outputs.map((_, index) => ({ name: outputNames[index] ?? lastName, dtype: 'float32' })),
    layers,
  };
}

/** `training=True`, a mask or an initial state changes what a layer computes. */
function checkKeywords(name: string, { keywords }: Call): void {
  const [keyword] = Object.entries(keywords).find(([, value]) => [value].flat().some(Boolean)) ?? [];
  if (keyword !== undefined)
    throw new Untranslatable(`Layer ${quote(name)} is called with ${quote(keyword)}`);
}

interface InputSpec extends Required<Naming> {
  readonly batchShape: OpenShape;
}

function inputsOf(model: KerasLayer): InputSpec[] {
  const layers = layersOf(model);
  if (model.class_name !== 'Sequential') {
    return referencesIn(model.config.input_layers).map(({ reference: [name], key }) => ({
      ...inputOf(layers.find((layer) => nameOf(layer) === name) as KerasLayer, model),
      name: key ?? name,
    }));
  }
  const first = layers[0] as KerasLayer;
  if (!isModel(first)) return [inputOf(first, model)];
  return inputsOf(first).map((spec) => ({ ...spec, name: `${nameOf(first)}_input` }));
}

/** The input that `layer` declares. A Sequential's first layer may declare one without being an InputLayer. */
function inputOf(layer: KerasLayer, model: KerasLayer): InputSpec {
  const { batch_shape, batch_input_shape, dtype } = layer.config;
  const batchShape =
    batch_shape ?? batch_input_shape ?? model.config.build_input_shape ?? model.build_config?.input_shape;
  if (!Array.isArray(batchShape)) throw new Untranslatable('The model has no fixed input layer');
  return {
    name: layer.class_name === 'InputLayer' ? nameOf(layer) : `${nameOf(layer)}_input`,
    dtype: servedAs(typeof dtype === 'string' ? dtype : undefined),
    batchShape,
  };
}

/** Keras matches weights by position and not by name, and so does this. */
export function assignWeights(tf: Tfjs, { layers }: Network, stored: StoredWeights): void {
  for (const [layer, weights] of stored) {
    const variables = variablesOf(layer, layers);
    if (formatShapes(variables) !== formatShapes(weights)) {
      throw invalid(
        `Layer ${quote(nameOf(layer))} needs weights of shape ${formatShapes(variables)}, but the file has ${formatShapes(weights)}.`,
      );
    }
    for (const [index, { shape, values }] of weights.entries()) {
      const tensor = tf.tensor(new Float32Array(values), shape, 'float32');
      variables[index]?.write(tensor);
      tf.dispose(tensor);
    }
  }
}

/** A nested model stores its trainable weights first, then the rest, which include all those of a frozen layer. */
function variablesOf(layer: KerasLayer, layers: Network['layers']): Variable[] {
  const trained: Variable[] = [];
  const fixed: Variable[] = [];
  for (const leaf of leavesOf(layer)) {
    const { trainableWeights = [], nonTrainableWeights = [] } = layers.get(leaf) ?? {};
    (leaf.config.trainable === false ? fixed : trained).push(...trainableWeights);
    fixed.push(...nonTrainableWeights);
  }
  return [...trained, ...fixed];
}

function formatShapes(weights: readonly { readonly shape: Shape }[]): string {
  return weights.map(({ shape }) => formatShape(shape)).join(' ') || 'none';
}
