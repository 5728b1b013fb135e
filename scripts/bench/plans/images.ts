/** Image files to classifiers, beside mosec with Pillow. Both get the same model file, and give the same JSON. */
import { execFileSync } from 'node:child_process';
import { mkdirSync, readdirSync, readFileSync, rmSync } from 'node:fs';
import { availableParallelism } from 'node:os';
import { join } from 'node:path';
import { httpRequest } from '../../../cli/bench/connection.ts';
import type { Exchange } from '../../../cli/bench/load.ts';
import { packagePath } from '../../../contracts/installation.ts';
import { HUGE_PAGES } from '../../../gpu-worker/backends/onnx/onnx-backend.ts';
import { FASHION_MNIST_DIR } from '../../fashion-mnist.ts';
import { pythonProgram } from '../../python.ts';
import { cachedFolder, revisionOf } from '../cached-folder.ts';
import { checkedExchange } from '../exchanges.ts';
import { findLimitOf } from '../limit.ts';
import { PYTHON_CODE } from '../models.ts';
import { type Entry, lead, overHttp, type Plan, shareOfLimit, tensorlane } from '../plan.ts';
import { progress } from '../report.ts';
import { MOSEC_PATH, serveWithMosec } from '../servers/mosec.ts';
import { describeTuning, type Tuning } from '../servers/server.ts';

const ENVIRONMENT = join(PYTHON_CODE, 'images.txt');
const CORES = availableParallelism();
/** Debian's packages, and the folders in which they keep photographs. */
const PHOTOGRAPHS = {
  'lomiri-wallpapers-16.04': 'usr/share/backgrounds',
  'mate-backgrounds': 'usr/share/backgrounds/mate/nature',
} as const;

/** How far a score may be from Python's. */
const TOLERANCE = 1e-4;

type ModelName = 'fashion-mnist' | 'fashion-mnist-onnx' | 'small-convnet' | 'resnet-50';

interface Prediction {
  readonly classes: readonly string[];
  readonly scores: readonly number[];
}

// A separate stage that only decodes makes mosec slower, and more copies than cores gain nothing.
const ONE_COPY: Tuning = { copies: 1, threads: 0, maxBatchSize: 1, delayMs: 0 };
const EACH_CORE: Tuning = { ...ONE_COPY, copies: CORES, threads: 1 };

/** The README's first request. Its model is a SavedModel, so mosec runs TensorFlow. */
export function smallPngs(): Plan {
  return pngPlan('Small PNGs to a small model', 'fashion-mnist');
}

/** The same weights as an ONNX file, whose runtime costs mosec far less for each run. */
export function smallPngsToOnnx(): Plan {
  return pngPlan('Small PNGs to a small ONNX model', 'fashion-mnist-onnx');
}

function pngPlan(title: string, model: ModelName): Plan {
  const layouts = [
    { ...ONE_COPY, threads: 1, maxBatchSize: 32, delayMs: 1 },
    { ...EACH_CORE, maxBatchSize: 32, delayMs: 1 },
  ];
  const workloads = [{ title, connections: 64 }] as const;
  return {
    title,
    workloads,
    entries: entriesFor(model, layouts),
    seconds: 2,
    targets: (race) => [lead(race, 1.5)],
  };
}

export function photographs(): Plan {
  const title = '2-megapixel JPEGs to a small model';
  return {
    title,
    workloads: [{ title, connections: 8 }],
    entries: entriesFor('small-convnet', [ONE_COPY, EACH_CORE]),
    seconds: 2,
    targets: (race) => [lead(race, 1.2)],
  };
}

export function photographsToResNet(): Plan {
  const title = '2-megapixel JPEGs to ResNet-50';
  const bare = [
    pythonProgram(ENVIRONMENT),
    join(PYTHON_CODE, 'image_limit.py'),
    join(build(), 'resnet-50'),
  ] as const;
  return {
    title,
    workloads: [{ title, connections: 8 }],
    entries: entriesFor('resnet-50', [ONE_COPY, EACH_CORE]),
    seconds: 3,
    findLimit: () => findLimitOf(bare, [1, 4], false, HUGE_PAGES),
    targets: (race) => [lead(race, 1), shareOfLimit(race, 0.9)],
  };
}

function entriesFor(model: ModelName, layouts: readonly Tuning[]): Entry[] {
  const built = build();
  const folder = join(built, model);
  const setups = layouts.map((tuning) => ({
    settings: describeTuning(tuning),
    start: () =>
      serveWithMosec([{ ...tuning, worker: 'mosec_images:Classify' }], {
        env: { BENCH_MODEL: folder, BENCH_THREADS: String(tuning.threads) },
        environment: ENVIRONMENT,
      }),
  }));
  const exchangesAt = (path: string): Exchange[] => exchangesFor(built, model, path);
  return [
    tensorlane([folder], overHttp(exchangesAt(`/v1/models/${model}:predict`))),
    { name: 'mosec', isPeer: true, setups, requests: overHttp(exchangesAt(MOSEC_PATH)) },
  ];
}

function exchangesFor(built: string, model: ModelName, path: string): Exchange[] {
  const cases: (Prediction & { file: string })[] = JSON.parse(
    readFileSync(join(built, `${model}.json`), 'utf8'),
  );
  return cases.map(({ file, ...right }) =>
    // The content type is the one that `curl --data-binary` sends.
    checkedExchange(
      httpRequest(path, readFileSync(join(built, file)), {
        'content-type': 'application/x-www-form-urlencoded',
      }),
      ({ body }) => agrees(JSON.parse(body.toString()).predictions[0], right),
    ),
  );
}

/** Classes whose scores are within the tolerance of each other may come in either order. */
function agrees({ classes, scores }: Prediction, right: Prediction): boolean {
  const isNear = (score: number | undefined, expected: number): boolean =>
    Math.abs((score ?? Number.NaN) - expected) <= TOLERANCE;
  const scoreOf = (name = ''): number | undefined => right.scores[right.classes.indexOf(name)];
  return (
    classes.length === right.classes.length &&
    right.scores.every(
      (expected, at) => isNear(scores[at], expected) && isNear(scoreOf(classes[at]), expected),
    )
  );
}

/** The folder of the models, the files to send, and Python's answers. */
function build(): string {
  const script = join(PYTHON_CODE, 'build_images.py');
  return cachedFolder(`images-${revisionOf(script, join(PYTHON_CODE, 'image_classifier.py'))}`, (draft) => {
    const python = pythonProgram(ENVIRONMENT);
    progress('Building the image models');
    const unpacked = join(draft, 'debian');
    const fashion = join(FASHION_MNIST_DIR, 't10k-images-idx3-ubyte.gz');
    execFileSync(python, [script, draft, packagePath('examples'), fashion, ...fetchPhotographs(unpacked)], {
      stdio: ['ignore', 'ignore', 'inherit'],
    });
    rmSync(unpacked, { recursive: true });
  });
}

/** Unpacks the packages into a folder, and installs nothing. */
function fetchPhotographs(folder: string): string[] {
  mkdirSync(folder, { recursive: true });
  execFileSync('apt-get', ['download', ...Object.keys(PHOTOGRAPHS)], { cwd: folder });
  for (const file of readdirSync(folder)) execFileSync('dpkg-deb', ['--extract', file, '.'], { cwd: folder });
  return Object.values(PHOTOGRAPHS).flatMap((path) =>
    readdirSync(join(folder, path))
      .filter((file) => file.endsWith('.jpg'))
      .sort()
      .map((file) => join(folder, path, file)),
  );
}
