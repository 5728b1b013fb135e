import { quote } from '../../../contracts/errors.ts';
import type { Layer, Tfjs } from '../tfjs/library.ts';
import { type KerasLayer, nameOf, type Settings, Untranslatable } from './architecture.ts';

const CONVOLUTION = 'filters kernel_size strides padding dilation_rate activation use_bias';
const POOLING = 'pool_size strides padding';
const RECURRENT = 'units activation use_bias return_sequences return_state go_backwards';

/**
 * The Keras layers that TF.js computes exactly: its function for each, then the settings that it honours.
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
  GlobalAveragePooling1D: 'globalAveragePooling1d',
  GlobalAveragePooling2D: 'globalAveragePooling2d',
  GlobalMaxPooling1D: 'globalMaxPooling1d',
  GlobalMaxPooling2D: 'globalMaxPooling2d',
  GRU: `gru ${RECURRENT} recurrent_activation`,
  LayerNormalization: 'layerNormalization axis epsilon center scale',
  LeakyReLU: 'leakyReLU alpha negative_slope',
  LSTM: `lstm ${RECURRENT} recurrent_activation`,
  Maximum: 'maximum',
  MaxPooling1D: `maxPooling1d ${POOLING}`,
  MaxPooling2D: `maxPooling2d ${POOLING}`,
  MaxPooling3D: `maxPooling3d ${POOLING}`,
  Minimum: 'minimum',
  Multiply: 'multiply',
  Permute: 'permute dims',
  PReLU: 'prelu shared_axes',
  ReLU: 'reLU max_value',
  RepeatVector: 'repeatVector n',
  Rescaling: 'rescaling scale offset',
  Reshape: 'reshape target_shape',
  SeparableConv2D: `separableConv2d ${CONVOLUTION} depth_multiplier`,
  SimpleRNN: `simpleRNN ${RECURRENT}`,
  Softmax: 'softmax',
  TimeDistributed: 'timeDistributed layer',
  UpSampling2D: 'upSampling2d size',
  ZeroPadding2D: 'zeroPadding2d padding',
};

/** Layers that pass their input through, once training is over. */
const PASS_THROUGH =
  /^(Identity|ActivityRegularization|GaussianNoise|(Alpha|Gaussian|Spatial)?Dropout(\dD)?|Random(Brightness|Contrast|Flip|Rotation|Translation|Zoom))$/;

/** Settings for training, for bookkeeping, or that only repeat what the shapes say. */
const IRRELEVANT =
  /_(initializer|regularizer|constraint)$|^(name|trainable|dtype|batch_input_shape|input_length|seed|momentum|renorm_momentum|synchronized|(recurrent_)?dropout|unit_forget_bias|unroll|implementation|zero_output_for_mask|use_cudnn)$/;

/** Values that change nothing, besides null, false and 0. */
const NEUTRAL: Settings = { axis: -1, data_format: 'channels_last',
  groups: 1,
  dilation_rate: 1,
  interpolation: 'nearest',
};

const ACTIVATIONS: Readonly<Record<string, string>> = {
  ...Object.fromEntries(
    'elu gelu linear mish relu relu6 selu sigmoid softmax softplus softsign swish tanh'
      .split(' ')
      .map((name) => [name, name]),
  ),
  silu: 'swish',
  log_softmax: 'logSoftmax',
};

/** The TF.js layer that computes what `layer` does in that major version of Keras. */
export function createLayer(tf: Tfjs, layer: KerasLayer, kerasMajor: number): Layer {
  const { class_name: kind, config } = layer;
  const create = (factory: string, settings: object): Layer => tf.layers[factory]?.(settings) as Layer;
  if (PASS_THROUGH.test(kind)) return create('activation', { activation: 'linear' });
  const subject = `Layer ${quote(nameOf(layer))}`;
  if (!Object.hasOwn(LAYERS, kind)) throw new Untranslatable(`${subject} is of the class ${quote(kind)}`);

  const [factory = '', ...honoured] = (LAYERS[kind] as string).split(' ');
  const settings: Record<string, unknown> = {};
  // The weights are overwritten, and the default initializers take seconds on a large layer.
  for (const part of ['kernel', 'recurrent', 'embeddings']) {
    if (kind !== 'SeparableConv2D') settings[`${part}Initializer`] = 'zeros';
  }
  for (const [key, value] of Object.entries(config)) {
    const translated = honoured.includes(key) ? translate(key, value) : ignore(key, value);
    if (translated === undefined) {
      throw new Untranslatable(`${subject} is ${kind} with ${key}=${JSON.stringify(value).slice(0, 80)}`);
    }
    Object.assign(settings, translated);
  }
  return create(factory, settings);

  function translate(key: string, value: unknown): Settings | undefined {
    const name = key.replace(/_(.)/g, (_, letter: string) => letter.toUpperCase());
    switch (key) {
      case 'activation':
      case 'recurrent_activation':
        // Keras 3 changed its slope.
        if (value === 'hard_sigmoid' && kerasMajor < 3) return { [name]: 'hardSigmoid' };
        return Object.hasOwn(ACTIVATIONS, String(value)) ? { [name]: ACTIVATIONS[String(value)] } : undefined;
      case 'layer':
        return { layer: createLayer(tf, value as KerasLayer, kerasMajor) };
      case 'backward_layer':
        return mirrors(config.layer as KerasLayer, value as KerasLayer) ? {} : undefined;
      case 'negative_slope':
        return { alpha: value };
      case 'axis':
        return { axis: Array.isArray(value) && value.length === 1 ? value[0] : value };
      case 'padding':
        return value === 'causal' ? undefined : { padding: value };
      case 'scale':
      case 'offset':
        return typeof value === 'object' ? undefined : { [name]: value };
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

/** TF.js makes the backward half of a Bidirectional itself, as a mirror of the forward one. */
function mirrors(forward: KerasLayer, backward: KerasLayer): boolean {
  const differs = (key: string): boolean =>
    JSON.stringify(forward.config[key]) !== JSON.stringify(backward.config[key]);
  const differences = Object.keys(forward.config).filter((key) => !IRRELEVANT.test(key) && differs(key));
  return forward.class_name === backward.class_name && differences.join() === 'go_backwards';
}
