/** The Fashion-MNIST test images as JSON Lines files, and the check of what a job made of them. */
import { appendFileSync, existsSync } from 'node:fs';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import type { Readable } from 'node:stream';
import { bestClass, type LabelledImage, readTestImages, toInstance } from '../../fashion-mnist.ts';

/** Far below what the models reach, and far above the tenth that results out of order would. */
const MIN_ACCURACY = 0.8;

export class ImageFiles {
  readonly images: readonly LabelledImage[] = readTestImages();
  private readonly lines = Buffer.from(
    this.images.map((image) => `${JSON.stringify(toInstance(image))}\n`).join(''),
  );
  private readonly folder: string;

  constructor(folder: string) {
    this.folder = folder;
  }

  /** The path of a file that holds every image `copies` times, at about 100 MB a copy. */
  file(copies: number): string {
    const path = join(this.folder, `images-x${copies}.jsonl`);
    if (!existsSync(path)) for (let copy = 0; copy < copies; copy++) appendFileSync(path, this.lines);
    return path;
  }

  /** How many results name the true class. Throws unless there is one for each record, in order. */
  async countRight(results: Readable, copies: number): Promise<number> {
    let [records, right] = [0, 0];
    for await (const line of createInterface(results)) {
      const { record, prediction } = JSON.parse(line);
      if (record !== records++) throw new Error(`Result ${records - 1} is of record ${record}.`);
      if (bestClass(prediction) === this.images[record % this.images.length]?.label) right++;
    }
    if (records !== copies * this.images.length || right < MIN_ACCURACY * records)
      throw new Error(`${copies * this.images.length} records gave ${records} results, ${right} right.`);
    return right;
  }
}
