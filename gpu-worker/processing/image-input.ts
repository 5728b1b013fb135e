import { kindOf, messageOf, quote, TensorlaneError } from '../../contracts/errors.ts';
import { type FittedImage, fitImage } from '../images/fit-image.ts';
import { type ImagePlan, looksLikeImage, planImage } from '../images/image-plan.ts';
import { formatSpecs, type Signature, type TensorSpec } from '../tensor/signature.ts';
import { concatRows } from '../tensor/tensor.ts';
import { samplePng } from './png.ts';
import type { ImageStep } from './settings.ts';
import { type InputStep, misfit, type Piece, type PieceLimits, type Placement } from './step.ts';

/** Pixels decoded for one run. A few bytes of JPEG become megabytes, and a mask's scores many times more. */
const PIECE_PIXELS = 2 ** 21;

/** Decodes pictures and fits them to the model's input. */
export async function imageInput(signature: Signature, settings: ImageStep): Promise<InputStep> {
  const spec = chooseInput(signature, settings.input);
  const plan = planImage(spec, { ...settings, cropFraction: settings.crop_fraction });
  // With no fixed size, a picture's pixels are not known until it is decoded.
  const fitting = plan.size ? Math.max(1, Math.floor(PIECE_PIXELS / (plan.size[0] * plan.size[1]))) : 1;

  async function* prepare(
    [files = []]: readonly (readonly Uint8Array[])[],
    { maxRows }: PieceLimits,
  ): AsyncGenerator<Piece> {
    const step = Math.min(maxRows, fitting);
    for (let start = 0; start < files.length; start += step) {
      const some = files.slice(start, start + step);
      const rows = some.map((_, at) => start + at);
      const images = await Promise.all(some.map((file, at) => fitRow(file, plan, start + at, files.length)));
      const pixels = concatRows(images.map(({ tensor }) => ({ ...tensor, shape: [1, ...tensor.shape] })));
      const placements = images.map((image) => placementOf(image, plan));
      yield { rows, inputs: new Map([[spec.name, pixels]]), placements };
    }
  }

  const inputs: TensorSpec[] = [{ name: 'image', dtype: 'string', shape: [-1] }];
  return { takes: 'image', inputs, fills: [spec.name], samples: [await samplePng(224)], prepare };
}

function chooseInput({ inputs }: Signature, named: string | undefined): TensorSpec {
  const likely = inputs.length === 1 ? inputs : inputs.filter(looksLikeImage);
  const [chosen, another] = named === undefined ? likely : inputs.filter(({ name }) => name === named);
  if (chosen && !another) return chosen;
  const problem = named === undefined ? 'is not set' : `is ${quote(named)}`;
  throw misfit(`image.input ${problem}. Name the one that takes pixels: ${formatSpecs(inputs)}.`);
}

async function fitRow(file: Uint8Array, plan: ImagePlan, row: number, rows: number): Promise<FittedImage> {
  try {
    return await fitImage(file, plan);
  } catch (cause) {
    const where = rows > 1 ? `Input "image", instance ${row}` : 'Input "image"';
    const remedy = isBase64Picture(file) ? ' It is base64 text: in JSON, send it as {"b64": "..."}.' : '';
    throw new TensorlaneError(kindOf(cause), `${where}: ${messageOf(cause)}${remedy}`, { cause });
  }
}

function isBase64Picture(file: Uint8Array): boolean {
  return /^(data:image\/|\/9j\/|iVBORw|UklGR|R0lGOD)/.test(Buffer.from(file.subarray(0, 16)).toString());
}

function placementOf({ width, height, fittedWidth, fittedHeight }: FittedImage, plan: ImagePlan): Placement {
  if (plan.resize === 'stretch' || !plan.size) return { width, height, spanX: 1, spanY: 1 };
  const [x, y] = [width / fittedWidth, height / fittedHeight];
  const whole = plan.resize === 'pad' ? Math.max(x, y) : Math.min(x, y) * plan.cropFraction;
  return { width, height, spanX: x / whole, spanY: y / whole };
}
