/** The larger repositories, the other tasks, and the settings. */
import { existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterEach, describe, expect, test } from '@jest/globals';
import { hubFolder } from '../../../../support/hub.ts';
import { fixtures } from '../../../../support/python.ts';
import {
  expectSameAnswers,
  hostedRepositories,
  LARGE_REPOSITORIES,
  SMALL_REPOSITORIES,
  taskAnswers,
} from '../../../../support/task-answers.ts';
import { scratchFolder, serve } from '../../../../support/tensorlane.ts';
import { torchPython } from '../../../../support/torch-python.ts';

const miniLm = await hubFolder(SMALL_REPOSITORIES['feature-extraction']);
const made = fixtures('hugging-face-models', await torchPython(), [miniLm]);
const recorded = (name) => JSON.parse(readFileSync(join(made, `${name}.json`), 'utf8'));
const large = [];
for (const [task, repository] of Object.entries(LARGE_REPOSITORIES))
  large.push([task, await hubFolder(repository), await taskAnswers(repository)]);

let server: Awaited<ReturnType<typeof serve>> | undefined;
afterEach(() => server?.stop());

/** Serves one repository, and gives a function that predicts with it. */
async function served(folder, settings = '', env = {}) {
  server = await serve([hostedRepositories({ m: [folder, settings] })], {
    env: { OMP_NUM_THREADS: '1', ...env },
  });
  return async (instances) => (await server.call('/v1/models/m:predict', { instances })).json;
}

test.each(large)(
  'a repository for %s answers as its pipeline does',
  async (_, folder, { instances, predictions }) => {
    expectSameAnswers(await (await served(folder))(instances), { predictions });
  },
);

test.each([
  ['a Dense module and named prompts', 'prompted'],
  ['static embeddings', 'static'],
  ['fill-mask', 'masked'],
  ['zero-shot classification', 'entailment'],
  ['question answering', 'answering'],
  ['T5', 't5'],
  ['image segmentation, whose masks are PNG files', 'segmenter'],
])('a repository with %s answers as its library does', async (_, name) => {
  const { instances, predictions } = recorded(name);
  expectSameAnswers(await (await served(join(made, name)))(instances), { predictions });
});

describe('model.yaml', () => {
  test('may choose the task, and give parameters in place of an input', async () => {
    const { instances, predictions } = recorded('entailment');
    const parameters = JSON.stringify({ candidate_labels: instances[0].candidate_labels });
    const predict = await served(
      join(made, 'untagged'),
      `task: zero-shot-classification\nparameters: ${parameters}`,
    );
    expectSameAnswers(await predict(instances.map(({ text }) => text)), { predictions });
  });

  test('fails the load with a setting that the task would pass over', async () => {
    const predict = await served(join(made, 'entailment'), 'parameters: {multilabel: true}\nboxes:');
    expect((await predict(['a'])).error).toContain('model.yaml sets boxes, parameters.multilabel, which');
  });

  test('cannot choose a task that the model has no weights for', async () => {
    const predict = await served(miniLm, 'task: text-classification');
    expect((await predict(['a'])).error).toContain('no weights for layer "classifier"');
  });
});

test("a repository's own code runs only on request", async () => {
  const { instances, predictions } = recorded('coded');
  const env = { TRACE_OF_CODE: join(scratchFolder(), 'ran') };
  const refusing = await served(join(made, 'coded'), '', env);
  expect((await refusing(instances)).error).toContain('give --trust-remote-code');
  expect(existsSync(env.TRACE_OF_CODE)).toBe(false);
  await server.stop();

  const predict = await served(join(made, 'coded'), 'load: {run_code: true}', env);
  expectSameAnswers(await predict(instances), { predictions });
  expect(existsSync(env.TRACE_OF_CODE)).toBe(true);
});
