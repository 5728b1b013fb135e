/** The kinds of model that people bring, through a real server, from S3, on a machine that has only TensorFlow. */
import { readdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, expect, test } from '@jest/globals';
import { libtensorflowPath } from '../../../gpu-worker/platform/runtimes/libtensorflow.ts';
import { startAws } from '../../support/aws.ts';
import { expectClose, recorded } from '../../support/loaded-models.ts';
import { fixtures } from '../../support/python.ts';
import { eventually, scratchFolder, serve, tensorlane } from '../../support/tensorlane.ts';

const small = fixtures('small-models');
const models = fixtures('model-formats');
const cache = scratchFolder();

let aws = {};
let server = {};
beforeAll(async () => {
  aws = await startAws();
  for (const name of ['bert', 'sentences', 'iris', 'gpu-tag'])
    await aws.upload(join(models, name), `m/${name}`);
  for (const name of ['vocab', 'half']) await aws.upload(join(small, name), `m/${name}`);
  const env = {
    ...aws.env,
    TENSORLANE_CACHE_DIR: cache,
    TENSORLANE_LIBTENSORFLOW: await libtensorflowPath(),
  };
  server = await serve(
    [`s3://${aws.wiring.bucket}/m`, '--file_system_poll_wait_seconds', '1', '--rest_api_port', '0'],
    { env },
  );
}, 300_000);

const predict = (name, body) => server.call(`/v1/models/${name}:predict`, body);

test("a BERT-like model gives Python's answers", async () => {
  const { inputs, outputs } = recorded(models, 'bert');
  expectClose((await predict('bert', { inputs })).json, { outputs });
});

test('sent text, it lists its inputs and their types, and shows a request that works', async () => {
  const { status, json } = await predict('bert', { inputs: { input_20: ['Hello'] } });
  expect(status).toBe(400);
  for (const name of ['input_mask', 'input_type_ids', 'input_word_ids'])
    expect(json.error).toMatch(new RegExp(`${name}\\W+int32`));
  const [example] = /\{"(inputs|instances)".*\}/.exec(json.error);
  expect((await predict('bert', example)).status).toBe(200);
});

test("a graph with SentencePiece has tensorflow-text fetched with no flag, and gives Python's answers in five scripts", async () => {
  const { inputs, outputs } = recorded(models, 'sentences');
  expectClose((await predict('sentences', { instances: inputs.inputs })).json, {
    predictions: outputs.outputs,
  });
  expect(readdirSync(join(cache, 'runtimes'))).toEqual([expect.stringMatching(/^tensorflow-text-/)]);
});

test('nested lists of sentences go to the graph as they are', async () => {
  const { inputs, outputs } = recorded(models, 'nested-sentences');
  expect(inputs.inputs).toEqual([
    ['a', 'b'],
    ['c', 'd'],
  ]);
  expectClose((await predict('sentences', { instances: inputs.inputs })).json, {
    predictions: outputs.outputs,
  });
});

test('tensorlane predict scores a CSV with an old iris export as the server does, and as Python does', async () => {
  const { inputs, outputs } = recorded(models, 'iris');
  const { predictions } = (await predict('iris', inputs)).json;
  expectClose(
    predictions,
    outputs.label.map((label, row) => ({ label, scores: outputs.scores[row] })),
  );

  const file = join(scratchFolder(), 'iris.csv');
  writeFileSync(file, inputs.instances.map((row) => `${row.join()}\n`).join(''));
  const { stdout } = await tensorlane(['predict', join(models, 'iris'), file]);
  expectClose(
    stdout
      .trim()
      .split('\n')
      .map((line) => JSON.parse(line).prediction),
    predictions,
  );
});

test('a request need not name the only signature', async () => {
  expect((await predict('gpu-tag', { instances: [2] })).text).toBe('{"predictions":[3.0]}');
});

test('a table is filled from an asset in S3', async () => {
  expect((await predict('vocab', { instances: ['green', 'pink'] })).json).toEqual({ predictions: [1, -1] });
});

test("a version that lost a variable never serves, and its status points to Keras's export", async () => {
  await aws.upload(join(models, 'lost-variable/1'), 'm/half/2');
  await eventually(async () => (await server.call('/v1/models/half')).text.includes('model.export(path)'));
  expect((await predict('half', { instances: [2] })).json).toEqual({ predictions: [3] });
});
