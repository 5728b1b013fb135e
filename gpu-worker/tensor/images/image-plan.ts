import { invalid, quote } from '../../../contracts/errors.ts';
import { integerRange, isFloat, type NumericArray, type NumericDType } from '../dtype.ts';
import type { TensorSpec } from '../signature.ts';
import { formatShape, fromNumbers } from '../tensor.ts';

type Size = readonly [height: number, width: number];
type Layout = 'hwc' | 'chw';

/** How an image becomes an input's values, where the input's declared shape does not say. */
interface ImageSettings {
  /** @default the input's size, or else the image's own */
  readonly size?: Size;
  /** In place of a size: the short side gets this length, unless the long one would pass its limit. */
  readonly sides?: readonly [short: number, longest: number];
  /** `crop` and `pad` keep the image's proportions, and are centred. @default 'stretch' */
  readonly resize?: 'stretch' | 'crop' | 'pad';
  /** How much of the image's short side `crop` keeps. ImageNet's 224 of 256 is 0.875. @default 1 */
  readonly cropFraction?: number;
  /** Whose centre crop to copy, where a margin cannot be halved. @default 'torchvision' */
  readonly cropRounding?: 'torchvision' | 'transformers';
  /** @default 'bilinear' */
  readonly interpolation?: 'nearest' | 'bilinear' | 'bicubic' | 'lanczos';
  readonly layout?: Layout;
  readonly color?: 'rgb' | 'bgr' | 'gray';
  /** What black and white become. @default [0, 1] for a float input, [0, 255] for an integer one */
  readonly range?: readonly [low: number, high: number];
  /** Subtracted after `range`: one value, or one for each channel. */
  readonly mean?: readonly number[];
  /** Divides after `mean`. */
  readonly std?: readonly number[];
}

type Scaling = Pick<ImageSettings, 'range' | 'mean' | 'std'>;

export interface ImagePlan extends Scaling, Required<Omit<ImageSettings, 'size' | 'sides' | keyof Scaling>> {
  readonly dtype: NumericDType;
  readonly size?: Size;
  readonly sides?: ImageSettings['sides'];
  readonly channels: number;
  /** Of one instance: 3 has a channel axis, 2 has none, and 1 is flat. */
  readonly rank: number;
  /** For each channel, what each level of an 8-bit image becomes, as `dtype` stores it. */
  readonly levels: readonly NumericArray[];
}

const CHANNEL_COUNTS = [1, 3, 4];

/** Whether the declared shape is plainly that of a batch of images. */
export function looksLikeImage({ dtype, shape }: TensorSpec): boolean {
  if (dtype === 'string' || dtype === 'bool' || shape?.length !== 4) return false;
  return CHANNEL_COUNTS.includes(shape[3] as number) || CHANNEL_COUNTS.includes(shape[1] as number);
}

/** Works out once how images are fitted to an input, or says why they cannot be. */
export function planImage(spec: TensorSpec, settings: ImageSettings = {}): ImagePlan {
  const { dtype } = spec;
  const refuse = (why: string): Error =>
    invalid(`Input ${quote(spec.name)} (${dtype} ${formatShape(spec.shape)}) cannot take an image: ${why}.`);
  if (dtype === 'string' || dtype === 'bool') throw refuse('it does not hold numbers');

  const dimensions = spec.shape?.slice(1) ?? [-1, -1, -1];
  if (dimensions.length < 1 || dimensions.length > 3) {
    throw refuse('it should be [batch,height,width,channels] or [batch,channels,height,width]');
  }
  const layout = settings.layout ?? layoutOf(dimensions);
  const [height, width, declaredChannels] = geometryOf(dimensions, layout, settings);
  const channels = declaredChannels > 0 ? declaredChannels : settings.color === 'gray' ? 1 : 3;
  const color = settings.color ?? (channels === 1 ? 'gray' : 'rgb');
  if (!CHANNEL_COUNTS.includes(channels)) throw refuse(`it has ${channels} channels, not 1, 3 or 4`);
  if ((color === 'gray') !== (channels === 1)) throw refuse(`image.color is ${color}`);

  const size = settings.size ?? (height > 0 && width > 0 ? ([height, width] as const) : undefined);
  if (size === undefined && (dimensions.length === 1 || height > 0 || width > 0)) {
    throw refuse('its shape does not give a height and a width, so set image.size in model.yaml');
  }
  if (size && ((height > 0 && size[0] !== height) || (width > 0 && size[1] !== width))) {
    throw refuse(`image.size is ${formatShape(size)}`);
  }
  const { sides } = settings;
  if (sides && (size || settings.resize)) {
    throw refuse(
      `image.sides keeps an image's proportions, but ${size ? 'the size is fixed' : 'image.resize is set'}`,
    );
  }
  const flatLength = dimensions.length === 1 ? (dimensions[0] as number) : -1;
  if (size && flatLength > 0 && size[0] * size[1] * channels !== flatLength) {
    throw refuse(`image.size is ${formatShape(size)}, which does not make ${flatLength} values`);
  }
  for (const name of ['mean', 'std'] as const) {
    const count = settings[name]?.length ?? 1;
    if (count !== 1 && count !== channels) {
      throw refuse(`image.${name} has ${count} values for ${channels} channel${channels > 1 ? 's' : ''}`);
    }
  }

  const { range, mean, std } = settings;
  const values = Array.from({ length: channels }, (_, channel) => {
    const scale = scalerOf({ dtype, range, mean, std }, channel, 255);
    return Float64Array.from({ length: 256 }, (_, level) => scale(level));
  });
  if (!values.every((channel) => channel.every((value) => holds(dtype, value)))) {
    throw refuse(`image.range, mean and std give values that ${dtype} cannot hold`);
  }
  const { resize = 'stretch', interpolation = 'bilinear' } = settings;
  const { cropFraction = 1, cropRounding = 'torchvision' } = settings;
  const levels = values.map((channel) => fromNumbers(dtype, [256], channel).data);
  const rank = dimensions.length;
  const fitting = { size, sides, resize, cropFraction, cropRounding, interpolation };
  return { dtype, channels, rank, layout, color, levels, range, mean, std, ...fitting };
}

function layoutOf([first = -1, , last = -1]: readonly number[]): Layout {
  return CHANNEL_COUNTS.includes(first) && !CHANNEL_COUNTS.includes(last) ? 'chw' : 'hwc';
}

/** Each is -1 where the shape leaves it open. */
function geometryOf(
  dimensions: readonly number[],
  layout: Layout,
  { size, color }: ImageSettings,
): [height: number, width: number, channels: number] {
  const [a = -1, b = -1, c = -1] = dimensions;
  if (dimensions.length === 3) return layout === 'hwc' ? [a, b, c] : [b, c, a];
  if (dimensions.length === 2) return [a, b, 1];
  if (size) return [-1, -1, a % (size[0] * size[1]) === 0 ? a / (size[0] * size[1]) : -1];
  for (const channels of color && color !== 'gray' ? [3] : [1, 3]) {
    const side = Math.sqrt(a / channels);
    if (Number.isInteger(side)) return [side, side, channels];
  }
  return [-1, -1, -1];
}

/** Gives the function from a channel's samples to the input's values, for an image in which `white` is white. */
export function scalerOf(
  { dtype, range, mean, std }: Scaling & Pick<ImagePlan, 'dtype'>,
  channel: number,
  white: number,
): (sample: number) => number {
  const isWhole = !isFloat(dtype);
  // A uint16 input is made for 16-bit images, whose samples it takes as they are.
  const [low, high] = range ?? [0, isWhole ? (dtype === 'uint16' ? Math.max(white, 255) : 255) : 1];
  const center = mean?.[channel] ?? mean?.[0] ?? 0;
  const spread = std?.[channel] ?? std?.[0] ?? 1;
  return (sample) => {
    const value = (low + (sample * (high - low)) / white - center) / spread;
    return isWhole ? Math.round(value) : value;
  };
}

function holds(dtype: NumericDType, value: number): boolean {
  if (isFloat(dtype)) return Number.isFinite(value);
  const [least, greatest] = integerRange(dtype);
  return value >= least && value <= greatest;
}
