import type { Sharp } from 'sharp';
import { messageOf, TensorlaneError } from '../../contracts/errors.ts';
import { IMAGE_LIMITS } from '../../contracts/limits.ts';
import { ARRAY_TYPES } from '../tensor/dtype.ts';
import type { NumericTensor } from '../tensor/tensor.ts';
import type { ImagePlan } from './image-plan.ts';
import { imageTypeOf } from './image-type.ts';

const PNG_HEADER_BYTES = 24;
const SMALL_PNG_BYTES = 2 ** 14;

const KERNELS = { nearest: 'nearest', bilinear: 'linear', bicubic: 'cubic', lanczos: 'lanczos3' } as const;
const FITS = { stretch: 'fill', crop: 'cover', pad: 'contain' } as const;

export interface FittedImage {
  /** One instance, with no batch dimension. */
  readonly tensor: NumericTensor;
  /** The picture's own size, turned upright. */
  readonly width: number;
  readonly height: number;
  readonly fittedWidth: number;
  readonly fittedHeight: number;
}

/** Decodes a picture off the event loop, turns it upright, and fits it to an input. */
export async function fitImage(bytes: Uint8Array, plan: ImagePlan): Promise<FittedImage> {
  // libvips reads many more formats, such as SVG, that have no business here.
  if (imageTypeOf(bytes) === undefined) {
    throw new TensorlaneError('invalid', 'This is not a JPEG, PNG, WebP, GIF or TIFF image.');
  }
  const { default: sharp } = await import('sharp');
  // Training pipelines ignore colour profiles, so applying one would shift the values a model sees.
  const image = sharp(bytes, { autoOrient: true, ignoreIcc: true, failOn: 'error', limitInputPixels: false });
  const { width, height } = plainPngSize(bytes) ?? (await image.metadata().catch(refuseDamaged)).autoOrient;
  const maxPixels = plan.size ? IMAGE_LIMITS.pixels : IMAGE_LIMITS.unresizedPixels;
  if (width * height > maxPixels) {
    throw new TensorlaneError(
      'invalid',
      `The image is ${width}x${height}, over the limit of ${maxPixels} pixels. Send a smaller one.`,
    );
  }

  image.toColourspace('srgb');
  if (plan.channels === 4) image.ensureAlpha();
  else image.removeAlpha();
  resize(image, width, height, plan);
  const { data, info } = await image.raw().toBuffer({ resolveWithObject: true }).catch(refuseDamaged);
  const tensor = toTensor(data, info.height, info.width, plan);
  return { tensor, width, height, fittedWidth: info.width, fittedHeight: info.height };
}

/** Asking libvips is a third of the cost of a small picture. A PNG with no Exif, to turn it, says its size up front. */
function plainPngSize(bytes: Uint8Array): { width: number; height: number } | undefined {
  if (bytes.length < PNG_HEADER_BYTES || bytes.length > SMALL_PNG_BYTES || imageTypeOf(bytes) !== 'png')
    return undefined;
  const png = Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length);
  if (png.toString('latin1', 12, 16) !== 'IHDR' || /exif|Raw profile/i.test(png.toString('latin1')))
    return undefined;
  const size = { width: png.readUInt32BE(16), height: png.readUInt32BE(20) };
  return size.width > 0 && size.height > 0 ? size : undefined;
}

function refuseDamaged(cause: unknown): never {
  const reason = messageOf(cause).split('\n')[0];
  throw new TensorlaneError('invalid', `The image is damaged or cut short (${reason}).`, { cause });
}

function resize(image: Sharp, width: number, height: number, plan: ImagePlan): void {
  if (plan.size === undefined) return;
  const [fittedHeight, fittedWidth] = plan.size;
  if (plan.resize === 'crop' && plan.cropFraction < 1) {
    const scale = Math.min(width / fittedWidth, height / fittedHeight) * plan.cropFraction;
    const keptWidth = Math.max(1, Math.round(fittedWidth * scale));
    const keptHeight = Math.max(1, Math.round(fittedHeight * scale));
    const [left, top] = [(width - keptWidth) >> 1, (height - keptHeight) >> 1];
    image.extract({ left, top, width: keptWidth, height: keptHeight });
  }
  if (width === fittedWidth && height === fittedHeight && plan.cropFraction === 1) return;
  image.resize(fittedWidth, fittedHeight, { fit: FITS[plan.resize], kernel: KERNELS[plan.interpolation] });
}

function toTensor(pixels: Uint8Array, height: number, width: number, plan: ImagePlan): NumericTensor {
  const { dtype, channels, layout, color, rank } = plan;
  const area = height * width;
  const stride = pixels.length / area;
  const data = new ARRAY_TYPES[dtype](area * channels);
  const [channelStep, pixelStep] = layout === 'hwc' ? [1, channels] : [area, 1];
  for (const [channel, levels] of plan.levels.entries()) {
    let from = color === 'bgr' && channel < 3 ? 2 - channel : channel;
    let to = channel * channelStep;
    for (; from < pixels.length; from += stride, to += pixelStep) {
      data[to] = levels[color === 'gray' ? luma(pixels, from) : (pixels[from] as number)] as number;
    }
  }
  const full = layout === 'hwc' ? [height, width, channels] : [channels, height, width];
  return { dtype, data, shape: rank === 3 ? full : rank === 2 ? [height, width] : [data.length] };
}

/** ITU-R BT.601, as Pillow, OpenCV and TensorFlow compute it. libvips weighs the colours otherwise. */
function luma(pixels: Uint8Array, at: number): number {
  const red = pixels[at] as number;
  const green = pixels[at + 1] as number;
  const blue = pixels[at + 2] as number;
  return (red * 19595 + green * 38470 + blue * 7471 + 0x8000) >> 16;
}
