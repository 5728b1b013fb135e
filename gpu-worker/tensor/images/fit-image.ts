import { offload } from '../../platform/offload.ts';
import { openBmp } from './decoders/bmp.ts';
import { withUndrawnColor } from './decoders/gif.ts';
import { openWithLibvips } from './decoders/libvips.ts';
import { openPlainPng, pngOrientation } from './decoders/png.ts';
import { openSmallJpeg } from './decoders/small-jpeg.ts';
import { type FittedImage, fitRaster } from './fit-raster.ts';
import type { ImagePlan } from './image-plan.ts';
import { type DecodedType, decodedTypeOf } from './image-type.ts';
import type { Raster } from './raster.ts';

/** Up to these sizes, handing an image to a thread costs more than fitting it. */
const SMALL_FILE_BYTES = 2 ** 14;
const SMALL_PIXELS = 64 * 64;

/** These need no libvips, and cost a tenth of what it does for such an image. Each may decline a file. */
const SMALL_DECODERS: Partial<Record<DecodedType, (file: Buffer) => Raster | undefined>> = {
  png: openPlainPng,
  jpeg: openSmallJpeg,
  bmp: openBmp,
};

/** Turns an image file into one instance of an input. Only a small one is decoded on the calling thread. */
export async function fitImage(
  bytes: Uint8Array,
  plan: ImagePlan,
  signal?: AbortSignal,
): Promise<FittedImage> {
  const type = decodedTypeOf(bytes);
  const file = Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length);
  const [height, width] = plan.size ?? plan.sides ?? [0, 0];
  const small = height * width <= SMALL_PIXELS ? openSmall(file, type) : undefined;
  if (small) return fitRaster(small, plan);
  // A new thread takes over 0.1 s to load libvips, so one is kept for the next image.
  return offload(fitImageFile, [file, type, plan], { signal, keepsThread: true });
}

/** What a thread does for `fitImage`. */
export function fitImageFile(file: Buffer, type: DecodedType, plan: ImagePlan): FittedImage {
  const raster = openSmall(file, type) ?? open(file, type);
  try {
    return fitRaster(raster, plan);
  } finally {
    raster.close?.();
  }
}

function openSmall(file: Buffer, type: DecodedType): Raster | undefined {
  if (file.length > SMALL_FILE_BYTES) return undefined;
  const raster = SMALL_DECODERS[type]?.(file);
  return raster && raster.width * raster.height <= SMALL_PIXELS ? raster : undefined;
}

function open(file: Buffer, type: DecodedType): Raster {
  if (type === 'bmp') return openBmp(file);
  const raster = openWithLibvips(file, type);
  if (type === 'png') return { ...raster, orientation: pngOrientation(file) };
  return type === 'gif' ? withUndrawnColor(raster, file) : raster;
}
