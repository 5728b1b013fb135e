/** The commands, given names on the real Hub. The repository has only ONNX, so no test here waits for an export. */
import { execFileSync } from 'node:child_process';
import { readlinkSync, truncateSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from '@jest/globals';
import { startDev } from '../../support/dev.ts';
import { hubFolder } from '../../support/hub.ts';
import { stackWith, startScriptedAws } from '../../support/scripted-aws.ts';
import { startStandInHub } from '../../support/stand-in-hub.ts';
import { scratchFolder, serve, tensorlane } from '../../support/tensorlane.ts';
import { torchPython } from '../../support/torch-python.ts';

const REPOSITORY = 'Xenova/all-MiniLM-L6-v2';
const MODEL = `hf://${REPOSITORY}`;
const snapshot = join(readlinkSync(join(await hubFolder(REPOSITORY), 'config.json')), '..');
const commit = snapshot.slice(-40);
const python = await torchPython();

/** The start of the vector that sentence-transformers gives for this text. */
const [TEXT, VECTOR] = ['This is an example sentence', [0.0676568, 0.0634959, 0.0487131]];
const expectVector = (vector) =>
  expect(vector.slice(0, 3)).toEqual(VECTOR.map((each) => expect.closeTo(each, 4)));

// A worker needs neither the Hub nor its cache.
const dev = await startDev([], { env: { HF_HOME: scratchFolder(), HF_HUB_OFFLINE: '1' } });
const run = (args, env = {}) => tensorlane(args, { env: { ...dev.env, ...env } });
const dataFile = join(scratchFolder(), 'texts.jsonl');
writeFileSync(dataFile, `${JSON.stringify(TEXT)}\n`);

describe('push', () => {
  test('copies the needed files to the bucket, and prints code that calls the model', async () => {
    const { code, stdout, stderr } = await run(['push', MODEL]);
    expect([code, stderr]).toEqual([0, expect.stringContaining('as all-MiniLM-L6-v2 version 1')]);
    const keys = (await dev.bucket.list('models/')).map(({ key }) => key);
    expect(keys.filter((key) => key.endsWith('.onnx'))).toEqual([
      'models/all-MiniLM-L6-v2/1/onnx/model.onnx',
    ]);

    const snippet = stdout.slice(stdout.indexOf('from openai'));
    expect(JSON.parse(execFileSync(python, ['-c', snippet], { encoding: 'utf8' }))).toHaveLength(384);
  });

  test('records the commit, which models shows, and the repository, which an OpenAI body may name', async () => {
    expect((await run(['models'])).stdout).toContain(`${MODEL}@${commit}`);
    const { json } = await dev.call('/v1/embeddings', { model: REPOSITORY, input: TEXT });
    expectVector(json.data[0].embedding);
  });

  test('takes a name with dots, which inspect then asks the deployment about', async () => {
    expect((await run(['push', snapshot, '--name', 'mini.v1'])).code).toBe(0);
    expect((await run(['inspect', 'mini.v1'])).stdout).toContain('mini.v1, version 1');
  });

  test('warns if the name is that of a model from another repository', async () => {
    const hub = await startStandInHub();
    hub.commit('other/all-MiniLM-L6-v2', { 'model.gguf': 'GGUF' });
    const env = { HF_ENDPOINT: hub.url, HF_HOME: scratchFolder(), TENSORLANE_CACHE_DIR: scratchFolder() };
    const { stderr } = await run(['push', 'hf://other/all-MiniLM-L6-v2', '--no-check', '--dry-run'], env);
    expect(stderr).toContain(`all-MiniLM-L6-v2 comes from ${MODEL}, and this is to be its next version`);
  });

  test('refuses settings that are not for one version', async () => {
    const settings = join(scratchFolder(), 'model.yaml');
    writeFileSync(settings, 'pinned: true\n');
    const { code, stderr } = await run(['push', MODEL, '--settings', settings]);
    expect([code, stderr]).toEqual([
      1,
      expect.stringMatching(/--settings has a key for all versions.*pinned/),
    ]);
  });
});

describe('push to a stack', () => {
  async function pushTo(auth, args, env = {}) {
    const aws = await startScriptedAws();
    const stack = stackWith({ url: 'https://api.example.test/v1stage', bucket: dev.bucket.name });
    stack.Outputs.find(({ OutputKey }) => OutputKey === 'TensorlaneAuth').OutputValue = auth;
    aws.replies.DescribeStacks = { Stacks: [stack] };
    return run(['push', ...args, '--stack', 'Mine'], {
      AWS_ENDPOINT_URL_CLOUDFORMATION: aws.endpoint,
      ...env,
    });
  }

  test.each([
    ['iam', /tensorlane proxy --stack Mine --region us-east-1.*base_url="http:\/\/localhost:8501\/v1"/s],
    ['token', /base_url="https:\/\/api.example.test\/v1stage\/v1", api_key=os.environ\["TENSORLANE_TOKEN"\]/],
  ])('with %s auth prints the way to it', async (auth, snippet) => {
    expect((await pushTo(auth, [MODEL, '--name', auth, '--no-wait'])).stdout).toMatch(snippet);
  });

  // 18 GB of weights pass a T4's 16 GB, and fit an L4's 24.
  const TOO_LARGE = /Nothing was uploaded.*g4dn.xlarge has.*would fit g6.xlarge/;

  test('refuses a generator that its instances cannot hold, before it is downloaded', async () => {
    const hub = await startStandInHub();
    hub.commit('org/large', { 'large.gguf': Object.assign(Buffer.alloc(1), { listedSize: 18e9 }) });
    const env = { HF_ENDPOINT: hub.url, HF_HOME: scratchFolder(), TENSORLANE_CACHE_DIR: scratchFolder() };
    const { code, stderr } = await pushTo('iam', ['hf://org/large'], env);
    expect([code, stderr]).toEqual([1, expect.stringMatching(TOO_LARGE)]);
    expect(hub.requests.filter(({ path }) => path.includes('.gguf'))).toEqual([]);
  });

  test('refuses such a generator from a file too', async () => {
    const file = join(scratchFolder(), 'large.gguf');
    writeFileSync(file, 'GGUF');
    truncateSync(file, 18e9);
    expect((await pushTo('iam', [file])).stderr).toMatch(TOO_LARGE);
  });
});

test('serve takes names, with or without names of your own', async () => {
  const server = await serve([MODEL, '--model', `pinned=${MODEL}@${commit}`]);
  for (const name of ['all-MiniLM-L6-v2', 'pinned']) {
    expectVector(
      (await server.call(`/v1/models/${name}:predict`, { instances: [TEXT] })).json.predictions[0],
    );
  }
  await server.stop();
});

test('dev takes a name', async () => {
  const other = await startDev(['--models', MODEL]);
  expectVector(
    (await other.call('/v1/embeddings', { model: REPOSITORY, input: TEXT })).json.data[0].embedding,
  );
  await other.stop();
});

test('predict takes a name, also with no network', async () => {
  const { stdout } = await run(['predict', MODEL, dataFile], { HF_HUB_OFFLINE: '1' });
  expectVector(JSON.parse(stdout).prediction);
});

test('batch takes a name, for one job', async () => {
  const { stdout } = await run(['batch', '--model-location', MODEL, '--data', dataFile, '--wait']);
  expectVector(JSON.parse(stdout).prediction);
});

test.each([
  [`https://huggingface.co/${REPOSITORY}/tree/main`, `Name its model as ${MODEL}.`],
  [REPOSITORY, `For a model on the Hugging Face Hub, write ${MODEL}.`],
])('%s, without hf://, gets a hint', async (model, hint) => {
  const { code, stderr } = await run(['inspect', model]);
  expect([code, stderr]).toEqual([1, expect.stringContaining(hint)]);
});
