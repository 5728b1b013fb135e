/** The models that are checked, their inputs, and the repository that holds them. */
import { linkSync, mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { seededRandom } from '../../gpu-worker/tensor/sample.ts';
import { concatRows, fromNumbers, type NumericTensor, sliceRows } from '../../gpu-worker/tensor/tensor.ts';
import { type BertSize, bert, resNet50, shiftedLookUp, tinyConvolution } from './graphs.ts';

export type Inputs = Readonly<Record<string, NumericTensor>>;

export interface Model {
  readonly name: string;
  make(): Uint8Array;
  /** The same row for the same seed. */
  row(seed: number): Inputs;
  /** Rows that keep a GPU's queue full, and still fit in one request. */
  readonly manyRows: number;
}

export interface TextModel extends Model {
  readonly vocabulary: number;
}

export interface Models {
  readonly image: Model;
  readonly text: TextModel;
}

/** A model under one of its settings. */
export interface Variant {
  readonly name: string;
  readonly model: Model;
  readonly precision: 'fp32' | 'fp16';
}

const DISTINCT_ROWS = 8;

/** Waves of some colour and pitch, under noise. Noise alone would average out to the same answer for every image. */
function imageModel(name: string, side: number, make: (side: number) => Uint8Array): Model {
  function row(seed: number): Inputs {
    const random = seededRandom(seed);
    const values = [0, 1, 2].flatMap(() => {
      const [level, height, pitch] = [2 * random() - 1, 2 * random(), random()];
      return Array.from(
        { length: side * side },
        (_, at) => level + height * Math.sin(pitch * at) + random() - 0.5,
      );
    });
    return { images: fromNumbers('float32', [1, 3, side, side], values) };
  }
  return { name, make: () => make(side), row, manyRows: 256 };
}

function textModel(name: string, size: BertSize): TextModel {
  const { tokens, vocabulary } = size;
  const tabulate = (valueAt: (at: number) => number): NumericTensor =>
    fromNumbers('int64', [1, tokens], [...Array(tokens).keys()].map(valueAt));
  function row(seed: number): Inputs {
    const random = seededRandom(seed);
    const length = (tokens * (1 + random())) / 2;
    return {
      input_ids: tabulate(() => random() * vocabulary),
      attention_mask: tabulate((at) => Number(at < length)),
      token_type_ids: tabulate((at) => Number(at > length / 2)),
    };
  }
  return { name, make: () => bert(size), row, manyRows: 512, vocabulary };
}

export function chooseModels(tiny: boolean): Models {
  return tiny
    ? {
        image: imageModel('tiny-convolution', 8, tinyConvolution),
        text: textModel('tiny-bert', { layers: 1, width: 16, heads: 2, vocabulary: 100, tokens: 8 }),
      }
    : {
        image: imageModel('resnet-50', 224, resNet50),
        text: textModel('bert-base', { layers: 12, width: 768, heads: 12, vocabulary: 30_522, tokens: 128 }),
      };
}

export const SHIFTED_LOOK_UP: TextModel = {
  name: 'hidden-index',
  make: () => shiftedLookUp(100),
  row: (seed) => ({ input_ids: fromNumbers('int64', [1, 1], [seed]) }),
  manyRows: 1,
  vocabulary: 99,
};

export function variantsOf({ image, text }: Models): Variant[] {
  return [image, text].flatMap((model) =>
    (['fp32', 'fp16'] as const).map((precision) => ({
      name: `${model.name}-${precision}`,
      model,
      precision,
    })),
  );
}

/** The name under which the same file is served from the CPU, with no padding. */
export function referenceOf({ name }: Model): string {
  return `${name}-cpu`;
}

/** So many rows, in which a few distinct ones repeat. */
export function inputsOf(model: Model, count: number): Inputs {
  const distinct = Array.from({ length: Math.min(count, DISTINCT_ROWS) }, (_, seed) => model.row(seed));
  const join = (name: string): NumericTensor =>
    repeatRows(concatRows(distinct.map((row) => row[name] as NumericTensor)) as NumericTensor, count);
  return Object.fromEntries(Object.keys(distinct[0] as Inputs).map((name) => [name, join(name)]));
}

export function repeatRows(tensor: NumericTensor, count: number): NumericTensor {
  const copies = Array(Math.ceil(count / (tensor.shape[0] as number))).fill(tensor);
  return sliceRows(concatRows(copies), 0, count) as NumericTensor;
}

export function modelFile(repository: string, model: Model): string {
  return join(repository, referenceOf(model), '1/model.onnx');
}

/** `batching` goes in the settings of all but the references. */
export function writeRepository(repository: string, models: Models, batching: object): void {
  function add(name: string, settings: object): string {
    mkdirSync(join(repository, name, '1'), { recursive: true });
    writeFileSync(join(repository, name, 'model.yaml'), JSON.stringify(settings));
    return join(repository, name, '1/model.onnx');
  }
  for (const model of [models.image, models.text, SHIFTED_LOOK_UP]) {
    const file = add(referenceOf(model), { device: 'cpu' });
    writeFileSync(file, model.make());
    linkSync(file, add(`${model.name}-fp32`, { batching }));
    linkSync(file, add(`${model.name}-fp16`, { batching, precision: 'fp16' }));
  }
  const ranges = { input_ids: [0, SHIFTED_LOOK_UP.vocabulary - 1] };
  linkSync(
    modelFile(repository, SHIFTED_LOOK_UP),
    add(`${SHIFTED_LOOK_UP.name}-ranged`, { batching, input_ranges: ranges }),
  );
}
