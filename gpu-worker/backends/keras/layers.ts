import { quote } from '../../../contracts/errors.ts';
import type { Layer, LayerFactory, Tfjs, TfjsTensor } from '../tfjs/library.ts';
import { ADDED_LAYERS } from './added-layers.ts';
import { type KerasLayer, nameOf, numbersIn, type Settings, Untranslatable } from './architecture.ts';

const CONVOLUTION = 'filters kernel_size strides padding dilation_rate activation use_bias';
const POOLING = 'pool_size strides padding';
const RECURRENT = 'units activation use_bias return_sequences return_state go_backwards';

/**
 * The Keras layers that are served: the function for each, in `ADDED_LAYERS` or else in TF.js, then the settings that it honours.
 * TF.js passes over a setting that it does not know, so any other must be at a value that changes nothing.
 */
export const LAYERS: Readonly<Record<string, string>> = {
  Activation: 'activation activation',
  Add: 'add',
  Average: 'average',
  AveragePooling1D: `averagePooling1d ${POOLING}`,
  AveragePooling2D: `averagePooling2d ${POOLING}`,
  AveragePooling3D: `averagePooling3d ${POOLING}`,
  BatchNormalization: 'batchNormalization axis epsilon center scale',
  Bidirectional: 'bidirectional layer backward_layer merge_mode',
  Concatenate: 'concatenate axis',
  Conv1D: `conv1d ${CONVOLUTION}`,
  Conv2D: `conv2d ${CONVOLUTION}`,
  Conv2DTranspose: 'conv2dTranspose filters kernel_size strides padding activation use_bias',
  Conv3D: `conv3d ${CONVOLUTION}`,
  Cropping2D: 'cropping2D cropping',
  Dense: 'dense units activation use_bias',
  DepthwiseConv2D: 'depthwiseConv2d kernel_size strides padding depth_multiplier activation use_bias',
  Dot: 'dot axes',
  ELU: 'elu alpha',
  Embedding: 'embedding input_dim output_dim',
  Flatten: 'flatten',
  GlobalAveragePooling1D: 'globalAveragePooling1d keepdims',
  GlobalAveragePooling2D: 'globalAveragePooling2d keepdims',
  GlobalMaxPooling1D: 'globalMaxPooling1d keepdims',
  GlobalMaxPooling2D: 'globalMaxPooling2d keepdims',
  GRU: `gru ${RECURRENT} recurrent_activation reset_after`,
  LayerNormalization: 'layerNormalization axis epsilon center scale',
  LeakyReLU: 'leakyReLU alpha negative_slope',
  LSTM: `lstm ${RECURRENT} recurrent_activation`,
  Maximum: 'maximum',
  MaxPooling1D: `maxPooling1d ${POOLING}`,
  MaxPooling2D: `maxPooling2d ${POOLING}`,
  MaxPooling3D: `maxPooling3d ${POOLING}`,
  Minimum: 'minimum',
  Multiply: 'multiply',
  Normalization: 'normalization axis mean variance invert',
  Permute: 'permute dims',
  PReLU: 'prelu shared_axes',
  ReLU: 'reLU max_value',
  RepeatVector: 'repeatVector n',
  Rescaling: 'rescaling scale offset',
  Reshape: 'reshape target_shape',
  SeparableConv2D: `separableConv2d ${CONVOLUTION} depth_multiplier`,
  SimpleRNN: `simpleRNN ${RECURRENT}`,
  Softmax: 'softmax',
  Subtract: 'subtract',
  TimeDistributed: 'timeDistributed layer',
  UpSampling2D: 'upSampling2d size interpolation',
  ZeroPadding1D: 'zeroPadding1d padding',
  ZeroPadding2D: 'zeroPadding2d padding',
};

/** Layers that pass their input through, once training is over. */
const PASS_THROUGH =
  /^(Identity|ActivityRegularization|GaussianNoise|(Alpha|Gaussian|Spatial)?Dropout(\dD)?|Random(Brightness|Contrast|Flip|Rotation|Translation|Zoom))$/;

/** Settings for training, for bookkeeping, or that only repeat what the shapes say. */
const IRRELEVANT =
  /_(initializer|regularizer|constraint)$|^(name|trainable|dtype|batch_input_shape|input_length|seed|momentum|renorm_momentum|synchronized|(recurrent_)?dropout|unit_forget_bias|unroll|implementation|zero_output_for_mask|use_cudnn)$/;

/** Values that change nothing, besides null, false and 0. */
const NEUTRAL: Settings = { axis: -1, data_format: 'channels_last', groups: 1, dilation_rate: 1 };

/** The TF.js layer that computes what `layer` does in that major version of Keras. */
export function createLayer(tf: Tfjs, layer: KerasLayer, kerasMajor: number): Layer {
  const { factory, settings } = translateLayer(layer, kerasMajor, (inner) =>
    createLayer(tf, inner, kerasMajor),
  );
  return (
    ADDED_LAYERS[factory]?.(tf, settings as never) ??
    (Reflect.get(tf.layers, factory) as LayerFactory)(settings)
  );
}

/** Throws as `createLayer` would for a layer's class or settings, but needs no TF.js. */
export function checkLayer(layer: KerasLayer, kerasMajor: number): void {
  translateLayer(layer, kerasMajor, (inner) => checkLayer(inner, kerasMajor));
}

/** The function that makes a layer, and its argument. `wrapped` gives what stands for a layer inside this one. */
function translateLayer(
  layer: KerasLayer,
  kerasMajor: number,
  wrapped: (inner: KerasLayer) => unknown,
): { factory: string; settings: Settings } {
  const { class_name: kind, config } = layer;
  if (PASS_THROUGH.test(kind)) return { factory: 'activation', settings: { activation: 'linear' } };
  const subject = `Layer ${quote(nameOf(layer))}`;
  if (kind === 'TFOpLambda') throw new Untranslatable(`${subject} calls tf.${String(config.function)}`);
  if (!Object.hasOwn(LAYERS, kind)) throw new Untranslatable(`${subject} is of the class ${quote(kind)}`);

  const [factory = '', ...honoured] = (LAYERS[kind] as string).split(' ');
  const settings: Record<string, unknown> = {};
  // The weights are overwritten, and the default initializers take seconds on a large layer.
  for (const part of ['kernel', 'recurrent', 'embeddings']) {
    if (kind !== 'SeparableConv2D') settings[`${part}Initializer`] = 'zeros';
  }
  for (const [key, value] of Object.entries(kind === 'Bidirectional' ? withBothHalves(config) : config)) {
    const translated = honoured.includes(key) ? translate(key, value) : ignore(key, value);
    if (translated === undefined) {
      throw new Untranslatable(`${subject} is ${kind} with ${key}=${JSON.stringify(value).slice(0, 80)}`);
    }
    Object.assign(settings, translated);
  }
  return { factory, settings };

  function translate(key: string, value: unknown): Settings | undefined {
    const name = key.replace(/_(.)/g, (_, letter: string) => letter.toUpperCase());
    switch (key) {
      case 'activation':
      case 'recurrent_activation': {
        const activation = activationName(value, kerasMajor);
        return activation === undefined ? undefined : { [name]: activation };
      }
      case 'layer':
        return { layer: wrapped(value as KerasLayer) };
      case 'backward_layer':
        return {
          backwardLayer: wrapped(value as KerasLayer),
          returnSequences: (value as KerasLayer).config.return_sequences,
        };
      case 'negative_slope':
        return { alpha: value };
      case 'axis':
        return { axis: Array.isArray(value) && value.length === 1 ? value[0] : value };
      case 'interpolation':
        return value === 'nearest' || value === 'bilinear' ? { interpolation: value } : undefined;
      case 'mean':
      case 'variance':
      case 'scale':
      case 'offset': {
        // In a BatchNormalization, "scale" is a switch.
        const setting = value instanceof Object ? numbersIn(value) : value;
        return setting === undefined ? undefined : { [name]: setting };
      }
      default:
        return { [name]: value };
    }
  }
}

function ignore(key: string, value: unknown): Settings | undefined {
  return IRRELEVANT.test(key) || [value].flat().every((item) => !item || item === NEUTRAL[key])
    ? {}
    : undefined;
}

/** Keras 2 stores a Bidirectional's backward half only if it is not the mirror of the forward one. */
function withBothHalves(config: Settings): Settings {
  const forward = config.layer as KerasLayer;
  const mirror = { ...forward, config: { ...forward.config, go_backwards: !forward.config.go_backwards } };
  return { ...config, backward_layer: config.backward_layer ?? mirror };
}

type Activation = (x: TfjsTensor) => TfjsTensor;

const BUILT_IN_ACTIVATIONS: Readonly<Record<string, string>> = {
  ...Object.fromEntries(
    'elu gelu linear mish relu relu6 selu sigmoid softmax softplus softsign swish tanh'
      .split(' ')
      .map((name) => [name, name]),
  ),
  silu: 'swish',
  log_softmax: 'logSoftmax',
};

const hardSigmoid: Activation = (x) => x.add(3).relu6().div(6);
const hardSilu: Activation = (x) => x.mul(hardSigmoid(x));

const ADDED_ACTIVATIONS: Readonly<Record<string, Activation>> = {
  exponential: (x) => x.exp(),
  hard_sigmoid: hardSigmoid,
  hard_silu: hardSilu,
  hard_swish: hardSilu,
  leaky_relu: (x) => x.leakyRelu(0.2),
};

/** What TF.js's layers call a Keras activation. */
function activationName(name: unknown, kerasMajor: number): string | undefined {
  if (typeof name !== 'string') return undefined;
  // Keras 3 changed its slope.
  if (name === 'hard_sigmoid' && kerasMajor < 3) return 'hardSigmoid';
  if (Object.hasOwn(BUILT_IN_ACTIVATIONS, name)) return BUILT_IN_ACTIVATIONS[name];
  return Object.hasOwn(ADDED_ACTIVATIONS, name) ? `keras_${name}` : undefined;
}

/** Gives TF.js the activations of Keras that it lacks. */
export function registerActivations(tf: Tfjs): void {
  for (const [name, activation] of Object.entries(ADDED_ACTIVATIONS)) {
    tf.serialization.registerClass(
      class extends tf.serialization.Serializable {
        static readonly className = `keras_${name}`;
        apply = activation;
      },
    );
  }
}
