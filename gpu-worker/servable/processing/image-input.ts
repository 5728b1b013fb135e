import { availableParallelism } from 'node:os';
import { kindOf, messageOf, quote, TensorlaneError } from '../../../contracts/errors.ts';
import type { ImageStep } from '../../config/processing-config.ts';
import { fitTinyImage, takesTinyImages } from '../../tensor/images/fit-file.ts';
import { fitImage, fitImages } from '../../tensor/images/fit-image.ts';
import type { FittedImage } from '../../tensor/images/fit-raster.ts';
import { type ImagePlan, looksLikeImage, planImage } from '../../tensor/images/image-plan.ts';
import { DATA_URL, imageTypeOf } from '../../tensor/images/image-type.ts';
import { samplePng } from '../../tensor/images/write-png.ts';
import { formatSpecs, type Signature, type TensorSpec } from '../../tensor/signature.ts';
import { concatRows, type Tensor } from '../../tensor/tensor.ts';
import {
  type Columns,
  type InputStep,
  type MaybeLater,
  misfit,
  type Piece,
  type PieceLimits,
  type Placement,
} from './step.ts';

/** Pixels decoded for one run. A few bytes of JPEG become megabytes, and a mask's scores many times more. */
const PIECE_PIXELS = 2 ** 21;
/** So many pixels fill a CPU. A larger run is no quicker for each image, and keeps all its callers waiting longer. */
const CPU_RUN_PIXELS = 2 ** 16 * availableParallelism();

const LOWER_D = 0x64;

/** Decodes images and fits them to the model's input. */
export async function imageInput(
  signature: Signature,
  settings: ImageStep,
  onGpu: boolean,
): Promise<InputStep> {
  const spec = chooseInput(signature, settings.input);
  const { crop_fraction: cropFraction, crop_rounding: cropRounding } = settings;
  const plan = planImage(spec, { ...settings, cropFraction, cropRounding });
  // With no fixed size, an image's pixels are not known until it is decoded.
  const fitting = plan.size ? Math.max(1, Math.floor(PIECE_PIXELS / (plan.size[0] * plan.size[1]))) : 1;
  const usefulRows =
    plan.size && !onGpu ? Math.floor(CPU_RUN_PIXELS / (plan.size[0] * plan.size[1])) : undefined;

  async function* prepare([files = []]: Columns, { maxRows, signal }: PieceLimits): AsyncGenerator<Piece> {
    const step = Math.min(maxRows, fitting);
    for (let start = 0; start < files.length; start += step) {
      const some = files.slice(start, start + step);
      const images = fitImages(some.map(withoutDataUrl), plan, signal).map((image, at) =>
        image.catch((cause: unknown) => Promise.reject(refusal(cause, files, start + at))),
      );
      yield pieceOf(await Promise.all(images), start);
    }
  }

  function prepareOne(element: Uint8Array, signal: AbortSignal | undefined): MaybeLater<Piece> {
    const refuse = (cause: unknown): Promise<Piece> => Promise.reject(refusal(cause, [element], 0));
    try {
      const file = withoutDataUrl(element);
      const tiny = fitTinyImage(file, plan);
      if (tiny) return pieceOf([tiny], 0);
      return fitImage(file, plan, signal).then((image) => pieceOf([image], 0), refuse);
    } catch (cause) {
      return refuse(cause);
    }
  }

  function pieceOf(images: readonly FittedImage[], start: number): Piece {
    return {
      rows: images.map((_, at) => start + at),
      inputs: new Map().set(spec.name, concatRows(images.map(asRow))),
      placements: images.map(placementOf),
      usefulRows,
    };
  }

  const inputs: TensorSpec[] = [{ name: 'image', dtype: 'string', shape: [-1] }];
  const samples = [await samplePng(sampleSide(plan))];
  return { takes: 'image', inputs, fills: [spec.name], samples, prepare, prepareOne };
}

function sampleSide(plan: ImagePlan): number {
  // A model that is given an image's own size is likeliest to take this one.
  if (plan.size === undefined) return 224;
  // A model of tiny images may never need a thread. For any other, the trial leaves one ready, with libvips loaded.
  return takesTinyImages(plan) ? 32 : 288;
}

function chooseInput({ inputs }: Signature, named: string | undefined): TensorSpec {
  const likely = inputs.length === 1 ? inputs : inputs.filter(looksLikeImage);
  const [chosen, another] = named === undefined ? likely : inputs.filter(({ name }) => name === named);
  if (chosen && !another) return chosen;
  const problem = named === undefined ? 'is not set' : `is ${quote(named)}`;
  throw misfit(`image.input ${problem}. Name the one that takes pixels: ${formatSpecs(inputs)}.`);
}

/** The file in a base64 `data:` URL, as browsers and OpenAI's clients write one. Other bytes are the file itself. */
function withoutDataUrl(bytes: Uint8Array): Uint8Array {
  if (((bytes[0] ?? 0) | 0x20) !== LOWER_D) return bytes;
  const text = Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length);
  const [head] = DATA_URL.exec(text.toString('latin1', 0, 256)) ?? [];
  return head ? Buffer.from(text.toString('latin1', head.length), 'base64') : bytes;
}

function refusal(cause: unknown, files: readonly Uint8Array[], row: number): TensorlaneError {
  const where = files.length > 1 ? `, instance ${row}` : '';
  const message = `Input "image"${where}: ${messageOf(cause)}${remedyFor(files[row] as Uint8Array)}`;
  return new TensorlaneError(kindOf(cause), message, { cause });
}

/** What to do about text that was sent in place of an image. */
function remedyFor(file: Uint8Array): string {
  const start = Buffer.from(file.subarray(0, 64)).toString('latin1');
  if (/^(https?|s3|file):\/\//i.test(start))
    return ' It is a URL, and none is fetched: send the file itself.';
  if (/^data:/i.test(start)) return ' A data: URL must be in base64.';
  const isBase64 = /^[\w+/]+=*$/.test(start) && imageTypeOf(Buffer.from(start, 'base64')) !== undefined;
  return isBase64 ? ' It is base64 text: in JSON, send it as {"b64": "..."}.' : '';
}

function asRow({ tensor: { dtype, shape, data } }: FittedImage): Tensor {
  return { dtype, shape: [1, ...shape], data };
}

function placementOf({ x, y }: FittedImage): Placement {
  return { width: x.source, height: y.source, spanX: x.resized / x.fitted, spanY: y.resized / y.fitted };
}
