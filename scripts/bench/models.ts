import { execFileSync } from 'node:child_process';
import { existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { packagePath } from '../../contracts/installation.ts';
import { FASHION_MNIST_DIR } from '../fashion-mnist.ts';
import { pythonProgram } from '../python.ts';
import { cachedFolder, revisionOf } from './cached-folder.ts';
import { progress } from './report.ts';

export const PYTHON_CODE: string = packagePath('scripts/bench/python');
export const PEERS_ENVIRONMENT: string = join(PYTHON_CODE, 'peers.txt');

export type ModelName = 'fashion-mnist' | 'minilm' | 'resnet-50' | 'segmentation';

/** One row to send, and what Python answers. */
export interface Case {
  /** A text's UTF-8, or a tensor's memory. */
  readonly bytes: Buffer;
  readonly answer: Float32Array;
}

export interface BenchModel {
  readonly name: ModelName;
  /** It holds version 1. */
  readonly folder: string;
  readonly input: { readonly name: string; readonly datatype: string; readonly shape: readonly number[] };
  readonly output: { readonly name: string; readonly shape: readonly number[] };
  readonly cases: readonly Case[];
}

/** The reference Fashion-MNIST model if it is beside the checkout, and else the example's. */
const FASHION_MNIST_MODEL = [
  packagePath('../shared/testdata/fashion-mnist-model/1'),
  packagePath('examples/models/fashion-mnist/1'),
].find(existsSync) as string;

export function benchModel(name: ModelName): BenchModel {
  const folder = join(buildModels(), name);
  const { input, output, count, texts } = JSON.parse(readFileSync(join(folder, 'cases.json'), 'utf8'));
  const cut = (file: string): Buffer[] => {
    const whole = readFileSync(join(folder, file));
    const size = whole.length / count;
    return Array.from({ length: count }, (_, index) => whole.subarray(index * size, (index + 1) * size));
  };
  const rows: Buffer[] = texts?.map((text: string) => Buffer.from(text)) ?? cut('rows.bin');
  const cases = cut('answers.bin').map((answer, index) => ({
    bytes: rows[index] as Buffer,
    answer: floatsOf(answer),
  }));
  return { name, folder, input, output, cases };
}

export function floatsOf(bytes: Uint8Array): Float32Array {
  return new Float32Array(new Uint8Array(bytes).buffer);
}

function buildModels(): string {
  const script = join(PYTHON_CODE, 'build_models.py');
  return cachedFolder(revisionOf(script, join(FASHION_MNIST_MODEL, 'saved_model.pb')), (draft) => {
    const python = pythonProgram(PEERS_ENVIRONMENT);
    progress('Building the models');
    const images = join(FASHION_MNIST_DIR, 't10k-images-idx3-ubyte.gz');
    if (!existsSync(images))
      throw new Error(
        `${images} is missing. Install Debian's dataset-fashion-mnist, or set FASHION_MNIST_DIR.`,
      );
    execFileSync(python, [script, draft, FASHION_MNIST_MODEL, images], {
      stdio: ['ignore', 'ignore', 'inherit'],
    });
  });
}
