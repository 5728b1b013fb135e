/** A Keras model's architecture as it is stored, in the forms that Keras 2.0 to 3 have written. */

export type Settings = Readonly<Record<string, unknown>>;

export interface KerasLayer {
  readonly class_name: string;
  readonly config: Settings;
  /** In a functional model, each call of this layer. */
  readonly inbound_nodes?: readonly unknown[];
  readonly build_config?: { readonly input_shape?: unknown } | null;
}

/** A tensor in a functional model: a layer's name, one of its calls, and one of that call's outputs. */
export type TensorReference = readonly [layer: string, call: number, output: number];

export interface Call {
  readonly inputs: readonly TensorReference[];
  readonly keywords: Settings;
}

/** Something in a model that TF.js cannot compute as Keras does. */
export class Untranslatable extends Error {}

export function nameOf(layer: KerasLayer): string {
  return String(layer.config.name);
}

export function isModel({ class_name }: KerasLayer): boolean {
  return class_name === 'Sequential' || class_name === 'Functional' || class_name === 'Model';
}

export function layersOf({ config }: KerasLayer): readonly KerasLayer[] {
  // Before Keras 2.2.3, a Sequential's config was the bare list.
  return (Array.isArray(config) ? config : (config.layers ?? [])) as KerasLayer[];
}

/** The layers that are not themselves models, in order, from any depth. */
export function leavesOf(layer: KerasLayer): KerasLayer[] {
  return isModel(layer) ? layersOf(layer).flatMap(leavesOf) : [layer];
}

/** The tensors that `value` mentions, in lists or dicts of any depth, each with its key if it is in a dict. */
export function referencesIn(value: unknown, key?: string): { reference: TensorReference; key?: string }[] {
  if (typeof value !== 'object' || value === null) return [];
  if (Array.isArray(value)) {
    const isReference = typeof value[0] === 'string' && typeof value[1] === 'number';
    return isReference
      ? [{ reference: value as unknown as TensorReference, key }]
      : value.flatMap((item) => referencesIn(item));
  }
  const { class_name, config } = value as Partial<KerasLayer>;
  if (class_name === '__keras_tensor__') return referencesIn(config?.keras_history, key);
  if (class_name === '__tuple__') return referencesIn(config?.value);
  // Keras flattens a dict in the order of its keys.
  return Object.entries(value)
    .sort(([a], [b]) => (a < b ? -1 : 1))
    .flatMap(([name, item]) => referencesIn(item, name));
}

/** A stored number or flat list of numbers. Keras wraps an array or a tensor as it does a layer. */
export function numbersIn(stored: unknown): number | number[] | undefined {
  const value = (stored as Partial<KerasLayer> | null | undefined)?.config?.value ?? stored;
  return [value].flat().every((item) => typeof item === 'number') ? (value as number | number[]) : undefined;
}

export function callsOf({ inbound_nodes = [] }: KerasLayer): Call[] {
  return inbound_nodes.map((node) => {
    const { args, kwargs } = node as { args?: unknown; kwargs?: Settings };
    const inputs = referencesIn(args ?? node).map(({ reference }) => reference);
    // Keras 2 puts the keyword arguments after each input's three parts.
    return {
      inputs,
      keywords: kwargs ?? ((inputs[0] as readonly unknown[] | undefined)?.[3] as Settings) ?? {},
    };
  });
}
