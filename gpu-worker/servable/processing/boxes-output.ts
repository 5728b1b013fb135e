import type { BoxesStep } from '../../config/processing-config.ts';
import { jsonTensor } from '../../tensor/json/instances.ts';
import { formatSpecs, type Signature } from '../../tensor/signature.ts';
import { formatShape, type NamedTensors, type NumericTensor, numbersOf } from '../../tensor/tensor.ts';
import { bestClass } from './classes-output.ts';
import { readClassNames } from './model-files.ts';
import {
  misfit,
  type OutputStep,
  type Placement,
  type Prepared,
  type ReadModelFile,
  type StepTensors,
} from './step.ts';

const READS = ['logits', 'pred_boxes'] as const;

/**
 * Gives the objects that a detector of DETR's kind has found. For each of its queries such a model gives a logit for each
 * class and a last one for no object, and a box as a centre and a size, in shares of its input.
 */
export async function boxesOutput(
  signature: Signature,
  { names: given = 'config.json', threshold = 0.5 }: BoxesStep,
  read: ReadModelFile,
): Promise<OutputStep> {
  if (!READS.every((name) => signature.outputs.some((spec) => spec.name === name))) {
    const has = formatSpecs(signature.outputs);
    throw misfit(
      `boxes needs the outputs "logits" and "pred_boxes", as DETR has, but the model gives ${has}.`,
    );
  }
  const names = (await readClassNames(read, 'boxes.names', given)) as string[];

  function finish([logits, second]: StepTensors, { placements = [] }: Prepared): NamedTensors {
    const [, queries = 0, width] = logits.shape;
    if (width !== names.length + 1) {
      const has = `output "logits" is ${formatShape(logits.shape)}`;
      throw misfit(`boxes.names has ${names.length} names, but ${has}. Its last class must mean no object.`);
    }
    const [scores, boxes] = [numbersOf(logits), numbersOf(second as NumericTensor)];
    const rows = placements.map((placement, row) => {
      const found: object[] = [];
      for (let at = row * queries; at < (row + 1) * queries; at++) {
        const { index, score } = bestClass(scores.subarray(at * width, (at + 1) * width), names.length);
        if (!(score > threshold)) continue;
        found.push({
          score,
          label: names[index],
          box: inPixels([...boxes.subarray(at * 4, at * 4 + 4)], placement),
        });
      }
      return Buffer.from(JSON.stringify(found));
    });
    return new Map([['boxes', jsonTensor(rows)]]);
  }

  const outputs = [{ name: 'boxes', dtype: 'string', shape: [-1], holds: 'json' }] as const;
  return { gives: 'boxes', reads: READS, outputs, finish };
}

/** The corners in the caller's upright image. As in transformers, fractions are dropped and a box may pass an edge. */
function inPixels([x = 0, y = 0, width = 0, height = 0]: readonly number[], image: Placement): object {
  const across = (share: number): number => Math.trunc(((share - 0.5) / image.spanX + 0.5) * image.width);
  const down = (share: number): number => Math.trunc(((share - 0.5) / image.spanY + 0.5) * image.height);
  return {
    xmin: across(x - width / 2),
    ymin: down(y - height / 2),
    xmax: across(x + width / 2),
    ymax: down(y + height / 2),
  };
}
