import type { Layer, OpenShape, Tfjs, TfjsTensor } from '../tfjs/library.ts';
import { Untranslatable } from './architecture.ts';
import { customLayer, inSequence } from './custom-layer.ts';
import { bidirectional, gru } from './recurrent.ts';

type Numbers = number | number[];
type Pair = [number, number];

/** Layers that TF.js lacks, or computes for only some of Keras's settings. These stand in front of `tf.layers`. */
export const ADDED_LAYERS: Readonly<Record<string, (tf: Tfjs, settings: never) => Layer>> = {
  bidirectional,
  conv1d,
  globalAveragePooling1d: globalPooling('mean'),
  globalAveragePooling2d: globalPooling('mean'),
  globalMaxPooling1d: globalPooling('max'),
  globalMaxPooling2d: globalPooling('max'),
  gru,
  normalization,
  rescaling,
  // TF.js takes the second axis, and Keras the last.
  softmax: (tf) => tf.layers.softmax({ axis: -1 }),
  subtract,
  upSampling2d,
  zeroPadding1d,
};

function conv1d(
  tf: Tfjs,
  settings: { padding: string; kernelSize: [number]; dilationRate: [number] },
): Layer {
  if (settings.padding !== 'causal') return tf.layers.conv1d(settings);
  const past = (settings.kernelSize[0] - 1) * settings.dilationRate[0];
  return inSequence(
    zeroPadding1d(tf, { padding: [past, 0] }),
    tf.layers.conv1d({ ...settings, padding: 'valid' }),
  );
}

function globalPooling(reduce: 'mean' | 'max') {
  const pooledAxes = (shape: OpenShape): number[] => [...shape.keys()].slice(1, -1);
  return (tf: Tfjs, { keepdims = false }: { keepdims?: boolean }): Layer =>
    customLayer(tf, {
      outputShape: (shape) => [
        shape[0] ?? null,
        ...(keepdims ? pooledAxes(shape).fill(1) : []),
        shape.at(-1) ?? null,
      ],
      compute: ([x]) => x[reduce](pooledAxes(x.shape), keepdims),
    });
}

interface NormalizationSettings {
  readonly axis: Numbers | null;
  /** Absent where `adapt` found them, and they are weights. */
  readonly mean?: Numbers | null;
  readonly variance?: Numbers | null;
  readonly invert?: boolean;
}

const KERAS_EPSILON = 1e-7;

function normalization(tf: Tfjs, { axis, mean, variance, invert }: NormalizationSettings): Layer {
  const axes = [axis ?? []].flat();
  return customLayer(tf, {
    weightShapes(input) {
      if (axes.some((each) => each !== -1 && each !== input.length - 1)) {
        throw new Untranslatable(`A Normalization layer has axis=${JSON.stringify(axis)}`);
      }
      const shape = axes.map(() => input.at(-1) as number);
      // The third counts the samples seen.
      return (mean ?? undefined) === undefined ? [shape, shape, []] : [];
    },
    compute([x], [storedMean, storedVariance]) {
      const centre = storedMean ?? (mean as Numbers);
      const spread = tf.sqrt(storedVariance ?? (variance as Numbers)).maximum(KERAS_EPSILON);
      return invert ? x.toFloat().mul(spread).add(centre) : x.toFloat().sub(centre).div(spread);
    },
  });
}

function rescaling(tf: Tfjs, { scale, offset }: { scale: Numbers; offset: Numbers }): Layer {
  return customLayer(tf, { compute: ([x]) => x.toFloat().mul(scale).add(offset) });
}

function subtract(tf: Tfjs): Layer {
  return customLayer(tf, { compute: ([left, right]) => left.toFloat().sub(right as TfjsTensor) });
}

/** TF.js's bilinear one lines up the pixels' corners, and Keras their centres. */
function upSampling2d(tf: Tfjs, settings: { size: Pair; interpolation?: string }): Layer {
  const { size, interpolation = 'nearest' } = settings;
  if (interpolation === 'nearest') return tf.layers.upSampling2d({ size });
  const enlarged = (shape: OpenShape): OpenShape =>
    shape.map((length, axis) => length && length * (size[axis - 1] ?? 1));
  return customLayer(tf, {
    outputShape: enlarged,
    compute: ([x]) => x.resizeBilinear(enlarged(x.shape).slice(1, 3) as Pair, false, true),
  });
}

function zeroPadding1d(tf: Tfjs, { padding }: { padding: Pair }): Layer {
  const none: Pair = [0, 0];
  return customLayer(tf, {
    outputShape: (shape) =>
      shape.map((length, axis) => (axis === 1 ? length && length + padding[0] + padding[1] : length)),
    compute: ([x]) => x.pad([none, padding, none]),
  });
}
