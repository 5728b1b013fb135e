/** One small Hugging Face repository of each kind of input, on the Python host. `tasks.full.test.ts` has the rest. */
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, describe, expect, test } from '@jest/globals';
import { startDev } from '../../../../support/dev.ts';
import { hubFolder } from '../../../../support/hub.ts';
import { dropFolder, jsonLines, parseLines } from '../../../../support/jobs.ts';
import {
  expectSameAnswers,
  hostedRepositories,
  SMALL_REPOSITORIES,
  taskAnswers,
} from '../../../../support/task-answers.ts';
import { eventually, scratchFolder, tensorlane } from '../../../../support/tensorlane.ts';

const answers = {};
const folders = {};
for (const [task, repository] of Object.entries(SMALL_REPOSITORIES)) {
  answers[task] = await taskAnswers(repository);
  // Each loads for its own tests, so that the start of the server does not wait for all four.
  folders[task] = [await hubFolder(repository), 'preload: false'];
}
const SPEECH = 'automatic-speech-recognition';
const models = hostedRepositories(folders);
// With no TENSORLANE_PYTHON, the format alone says which packages are needed.
const env = { TENSORLANE_BATCH: '{"pollSeconds":1}', OMP_NUM_THREADS: '1' };
const dev = await startDev(['--models', models], { env });

const predict = (task, body, headers?) => dev.call(`/v1/models/${task}:predict`, body, headers);
const speech = (extension) => readFileSync(join(answers[SPEECH].folder, `speech.${extension}`));
const b64 = (bytes) => ({ b64: bytes.toString('base64') });

describe.each(Object.keys(SMALL_REPOSITORIES))('a repository for %s, with no settings', (task) => {
  const { instances, predictions } = answers[task];
  beforeAll(
    () =>
      eventually(
        async () => (await predict(task, { instances: instances.slice(0, 1) })).status === 200,
        280_000,
      ),
    300_000,
  );

  test('answers as its library does', async () => {
    expectSameAnswers((await predict(task, { instances })).json, { predictions });
  }, 300_000);

  test('is described with its task, and with an example that it has answered', async () => {
    const docs = await eventually(async () => {
      const { status, json } = await dev.call(`/docs/models/${task}`);
      return status === 200 && json;
    });
    expect(docs).toMatchObject({
      format: 'huggingface',
      task,
      signatures: [{ task, example: { tried: true } }],
    });
  });
});

test('a job gets the same answers, and counts the texts that were cut', async () => {
  const { instances, predictions } = answers['feature-extraction'];
  const folder = dropFolder(dev.bucket);
  const job = await folder.run(
    'feature-extraction/texts.jsonl',
    jsonLines(instances.map((text) => ({ text }))),
  );
  const results = parseLines(await folder.results('feature-extraction/texts.jsonl'));
  expectSameAnswers(
    results.map(({ prediction }) => prediction),
    predictions,
  );
  // The first has 300 words and the last 630, and the model reads 256 tokens.
  expect(JSON.stringify(job)).toContain('2 record(s) had more text than the model reads');
});

test('predict takes an image file', async () => {
  const { instances, predictions } = answers['image-classification'];
  const file = join(scratchFolder(), 'cat.jpg');
  writeFileSync(file, instances[0].b64, 'base64');
  const { stdout, stderr } = await tensorlane(['predict', join(models, 'image-classification'), file], {
    env,
  });
  expect(stdout || stderr).toMatch(/^\{/);
  expectSameAnswers(parseLines(stdout)[0].prediction, predictions[0]);
}, 300_000);

test('a file that is no image fails alone among the calls that it was batched with', async () => {
  const { instances, predictions } = answers['image-classification'];
  const images = [instances[0], instances[1], instances[2], 'https://example.com/cat.jpg', instances[0]];
  const replies = await Promise.all(
    images.map((image) => predict('image-classification', { instances: [image] })),
  );
  expect(replies.map(({ status }) => status)).toEqual([200, 200, 200, 400, 200]);
  expect(replies[3].json.error).toContain('It is a URL, and none is fetched');
  expectSameAnswers(replies[4].json.predictions, [predictions[0]]);
});

describe('speech', () => {
  test("may be a request's whole body, as a browser records it", async () => {
    const { json } = await predict(SPEECH, speech('webm'), { 'content-type': 'audio/webm' });
    expect(json.predictions[0].text).toMatch(/want to go to the park/);
  });

  test('is timed on request, within the recording', async () => {
    const instance = {
      audio: b64(speech('m4a')),
      language: 'english',
      prompt: 'A walk.',
      timestamps: 'segment',
    };
    const [{ text, duration, chunks }] = (await predict(SPEECH, { instances: [instance] })).json.predictions;
    expect(text).toMatch(/want to go to the park/);
    expect(text).not.toContain('A walk');
    expect(chunks.map((chunk) => chunk.text).join('')).toBe(text);
    expect(chunks.at(-1).timestamp[1]).toBeGreaterThan(duration - 2);
    expect(chunks.at(-1).timestamp[1]).toBeLessThanOrEqual(duration);
  });

  test.each([
    ['a file that is no sound', { audio: b64(Buffer.from('some words')) }, 'is not a sound file'],
    ['an unknown language', { audio: b64(speech('mp3')), language: 'klingon' }, '"klingon". Use one of: af,'],
    [
      'an unknown kind of timestamps',
      { audio: b64(speech('mp3')), timestamps: 'all' },
      'Use segment or word',
    ],
  ])('refuses %s', async (_, instance, message) => {
    const { status, json } = await predict(SPEECH, { instances: [instance] });
    expect({ status, error: json.error }).toEqual({ status: 400, error: expect.stringContaining(message) });
  });
});
