/** What the libraries themselves answer for some Hugging Face repositories. The Python host and the ONNX export must match it. */
import { execFileSync } from 'node:child_process';
import { cpSync, readFileSync, writeFileSync } from 'node:fs';
import { basename, join } from 'node:path';
import { expect } from '@jest/globals';
import { hubFolder } from './hub.ts';
import { fixtures, pythonProgram } from './python.ts';
import { scratchFolder } from './tensorlane.ts';
import { torchPython } from './torch-python.ts';

/** By task, the repositories that `npm test` tries. */
export const SMALL_REPOSITORIES = {
  'feature-extraction': 'sentence-transformers/all-MiniLM-L6-v2',
  'text-ranking': 'cross-encoder/ms-marco-MiniLM-L6-v2',
  'image-classification': 'timm/resnet18.a1_in1k',
  'automatic-speech-recognition': 'openai/whisper-tiny',
};

/** Those that only the full tests try. */
export const LARGE_REPOSITORIES = {
  'text-classification': 'distilbert/distilbert-base-uncased-finetuned-sst-2-english',
  'token-classification': 'dslim/bert-base-NER',
  'object-detection': 'facebook/detr-resnet-50',
};

/** The folder of the photographs that come with scikit-image. */
export function photographs() {
  const code = 'import skimage; print(skimage.data_dir)';
  return execFileSync(pythonProgram('pretrained'), ['-c', code], { encoding: 'utf8' }).trim();
}

/**
 * `instances` for `:predict`, and the library's `predictions` for them. Whisper's `folder` also holds the same speech as
 * `speech.wav`, `.flac`, `.mp3`, `.webm` and `.m4a`. Call this at the top of a test file, where no time limit applies.
 */
export async function taskAnswers(repository) {
  // One process answers for a whole group, since importing the libraries takes longer than the answers do.
  const group = [SMALL_REPOSITORIES, LARGE_REPOSITORIES]
    .map(Object.values)
    .find((all) => all.includes(repository));
  const folders = await Promise.all(group.map(hubFolder));
  const folder = fixtures('task-answers', await torchPython(), [photographs(), ...folders]);
  return { ...JSON.parse(readFileSync(join(folder, `${basename(repository)}.json`), 'utf8')), folder };
}

/** A new folder of models that are never exported. Each is `[a repository's folder, further lines of model.yaml]`. */
export function hostedRepositories(models) {
  const root = scratchFolder();
  for (const [name, [folder, settings = '']] of Object.entries(models)) {
    cpSync(folder, join(root, name, '1'), { recursive: true });
    writeFileSync(join(root, name, 'model.yaml'), `export: false\n${settings}\n`);
  }
  return root;
}

/** Like `toEqual`, with each number within `tolerance`. Offsets are whole numbers, and so must be equal. */
export function expectSameAnswers(actual, expected, tolerance = 1e-4) {
  const loosen = (value) => {
    // `closeTo` allows half of the given power of ten.
    if (typeof value === 'number') return expect.closeTo(value, -Math.log10(2 * tolerance));
    if (typeof value !== 'object' || value === null) return value;
    if (Array.isArray(value)) return value.map(loosen);
    return Object.fromEntries(Object.entries(value).map(([key, item]) => [key, loosen(item)]));
  };
  expect(actual).toEqual(loosen(expected));
}
