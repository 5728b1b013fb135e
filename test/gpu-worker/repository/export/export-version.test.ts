import { readdirSync, readFileSync, renameSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, jest, test } from '@jest/globals';
import { exportedAnswers, exportModel, freshCopy, NO_PYTHON, serveFolder } from '../../../support/exports.ts';
import { hubFolder } from '../../../support/hub.ts';
import { fixtures } from '../../../support/python.ts';
import { expectSameAnswers, SMALL_REPOSITORIES, taskAnswers } from '../../../support/task-answers.ts';
import { eventually } from '../../../support/tensorlane.ts';
import { torchPython } from '../../../support/torch-python.ts';

jest.setTimeout(600_000);

const tiny = fixtures('export-models', await torchPython());
const expected = JSON.parse(readFileSync(join(tiny, 'expected.json'), 'utf8'));
const [miniLm, resNet] = [
  SMALL_REPOSITORIES['feature-extraction'],
  SMALL_REPOSITORIES['image-classification'],
];
const [sentences, photographs] = [await taskAnswers(miniLm), await taskAnswers(resNet)];

async function withoutPython(work) {
  const before = process.env.TENSORLANE_PYTHON;
  Object.assign(process.env, NO_PYTHON);
  try {
    return await work();
  } finally {
    if (before === undefined) delete process.env.TENSORLANE_PYTHON;
    else process.env.TENSORLANE_PYTHON = before;
  }
}

test('MiniLM is exported once, with its attention fused, and answers as sentence-transformers does with no Python', async () => {
  const source = freshCopy(await hubFolder(miniLm));
  const { path, directory, report, progress } = await exportModel(source);
  expect([path, report]).toEqual(['onnx', [expect.stringMatching(/15 trial inputs are within \S+e-\d of/)]]);
  expect(progress).toContain('Exporting m to ONNX');
  const files = readdirSync(directory).filter((name) => !name.startsWith('.'));
  expect(files.sort()).toEqual(['model.onnx', 'model.yaml', 'tokenizer.json']);
  // Field 4 of a node is its op, here of 9 bytes.
  expect(readFileSync(join(directory, 'model.onnx')).includes('\x22\x09Attention')).toBe(true);
  expect(await exportModel(source)).toEqual({ path, directory, report, progress: [] });

  const server = await serveFolder(directory);
  expectSameAnswers(await server.predict(sentences.instances), sentences.predictions);
  expect(server.log()).toContain(`m version 1: ${report[0]}`);
  await server.stop();
});

test("timm's ResNet-18 gives the pipeline's classes for photographs, with no Python", async () => {
  const answers = await exportedAnswers(await hubFolder(resNet), photographs.instances);
  expectSameAnswers(answers, photographs.predictions, 0.01);
});

test("Dense and the other modules go into the graph, prompts are chosen by name, and the owner's later settings apply", async () => {
  const { path, directory } = await exportModel(freshCopy(join(tiny, 'dense')));
  expect(path).toBe('onnx');
  const server = await serveFolder(directory);
  expectSameAnswers(await server.predict(expected.texts), expected.dense.default);
  const named = expected.texts.map((text) => ({ text, prompt_name: 'query' }));
  expectSameAnswers(await server.predict(named), expected.dense.query);

  writeFileSync(join(server.repository, 'm', 'model.yaml'), 'embedding: {dimensions: 3}');
  const cut = expected.dense.default[0].slice(0, 3);
  await eventually(async () => (await server.predict([expected.texts[0]]))[0].length === 3);
  expectSameAnswers(await server.predict([expected.texts[0]]), [
    cut.map((value) => value / Math.hypot(...cut)),
  ]);
  await server.stop();
});

test('an export that is wrong for long texts is dropped, Python gives the right answer, and the log says why', async () => {
  const source = freshCopy(join(tiny, 'branching'), 'load: {run_code: true}');
  const { path, directory, report } = await exportModel(source);
  const reason =
    /^Python serves it.* answer to "The parcel left.* differs from the original's: a number is off by/;
  expect([path, report]).toEqual(['python', [expect.stringMatching(reason)]]);
  expect(readdirSync(directory)).not.toContain('model.onnx');

  const server = await serveFolder(directory, {});
  expectSameAnswers(await server.predict([expected.texts.at(-1)]), [expected.branching]);
  expect(server.log()).toContain(`m version 1: ${report[0]}`);
  await server.stop();
});

describe('with no Python to be had', () => {
  test('the original is kept for the workers, and the reason is given', async () => {
    const { path, directory, report } = await withoutPython(() =>
      exportModel(freshCopy(join(tiny, 'dense'))),
    );
    expect([path, report]).toEqual([
      'python',
      [expect.stringMatching(/not be tried on this machine.*no\/such/)],
    ]);
    expect(readdirSync(directory)).toContain('model.safetensors');
  });

  test('precision int8 is refused, and never passed over', async () => {
    const source = freshCopy(join(tiny, 'dense'), 'precision: int8');
    await expect(withoutPython(() => exportModel(source))).rejects.toThrow(/^precision is int8.*no\/such/);
  });

  test.each([
    ['export: false', 'The export is turned off'],
    ['parameters: {batch_size: 2}', 'sets parameters'],
  ])('%s keeps a model in Python', async (yaml, reason) => {
    const { path, report } = await withoutPython(() => exportModel(freshCopy(join(tiny, 'dense'), yaml)));
    expect([path, report]).toEqual(['python', [expect.stringContaining(reason)]]);
  });

  test('a repository that brings only ONNX gets its steps from its files', async () => {
    const source = freshCopy(await hubFolder('Xenova/all-MiniLM-L6-v2'));
    const { directory } = await withoutPython(() => exportModel(source, { fromHub: true }));
    const server = await serveFolder(directory);
    // It lacks the file that cuts the original's texts at 256 tokens, so only the short ones agree.
    const short = (all) => all.filter((_, at) => sentences.instances[at].length < 100);
    expectSameAnswers(await server.predict(short(sentences.instances)), short(sentences.predictions));
    await server.stop();
  });

  test('a folder that serves as ONNX already is left as it is, unless it was named on the Hub', async () => {
    const source = freshCopy(await hubFolder('Xenova/all-MiniLM-L6-v2'));
    renameSync(join(source, 'onnx/model.onnx'), join(source, 'model.onnx'));
    expect(await exportModel(source)).toMatchObject({ path: 'unchanged', directory: source, report: [] });
    expect((await exportModel(source, { fromHub: true })).report[0]).toContain('feature-extraction');
  });
});
