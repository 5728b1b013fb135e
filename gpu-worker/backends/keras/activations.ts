import type { Tfjs, TfjsTensor } from '../tfjs/library.ts';

type Activation = (x: TfjsTensor) => TfjsTensor;

const BUILT_IN: Readonly<Record<string, string>> = {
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

const ADDED: Readonly<Record<string, Activation>> = {
  exponential: (x) => x.exp(),
  hard_sigmoid: hardSigmoid,
  hard_silu: hardSilu,
  hard_swish: hardSilu,
  leaky_relu: (x) => x.leakyRelu(0.2),
};

/** What TF.js's layers call a Keras activation. One that TF.js lacks is registered with it first. */
export function activationName(tf: Tfjs, name: unknown, kerasMajor: number): string | undefined {
  if (typeof name !== 'string') return undefined;
  // Keras 3 changed its slope.
  if (name === 'hard_sigmoid' && kerasMajor < 3) return 'hardSigmoid';
  if (Object.hasOwn(BUILT_IN, name)) return BUILT_IN[name];
  if (!Object.hasOwn(ADDED, name)) return undefined;

  const className = `keras_${name}`;
  const activation = ADDED[name] as Activation;
  tf.serialization.registerClass(
    class extends tf.serialization.Serializable {
      static readonly className = className;
      apply = activation;
    },
  );
  return className;
}
