/** The commands, given repositories that need Python: to export them, or to run their own code. */
import { readdirSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from '@jest/globals';
import { startDev } from '../../support/dev.ts';
import { hubFolder } from '../../support/hub.ts';
import { startStandInHub } from '../../support/stand-in-hub.ts';
import { expectSameAnswers, taskAnswers } from '../../support/task-answers.ts';
import { scratchFolder, tensorlane } from '../../support/tensorlane.ts';
import { torchPython } from '../../support/torch-python.ts';

const [RESNET, MINILM] = ['timm/resnet18.a1_in1k', 'sentence-transformers/all-MiniLM-L6-v2'];
const [classes, vectors] = [await taskAnswers(RESNET), await taskAnswers(MINILM)];
const python = { TENSORLANE_PYTHON: await torchPython() };

test('push uploads the checked export alone, and a worker with no Python serves it', async () => {
  const dev = await startDev([], { env: { TENSORLANE_PYTHON: '/nowhere' } });
  const { code, stdout, stderr } = await tensorlane(['push', `hf://${RESNET}`], {
    env: { ...dev.env, ...python },
  });
  expect([code, stderr]).toEqual([0, expect.stringContaining('Exported to ONNX')]);
  expect(stdout).toContain('--data-binary @photo.jpg');
  expect((await dev.bucket.list('models/')).filter(({ key }) => key.endsWith('.safetensors'))).toEqual([]);
  const { json } = await dev.call('/v1/models/resnet18.a1_in1k:predict', { instances: classes.instances });
  expectSameAnswers(json.predictions, classes.predictions, 0.01);
  await dev.stop();
}, 600_000);

test("a repository's code, kept in another repository, runs only on request", async () => {
  const folder = await hubFolder(MINILM);
  const paths = readdirSync(folder, { recursive: true }).filter((path) =>
    statSync(join(folder, path)).isFile(),
  );
  const files = Object.fromEntries(paths.map((path) => [path, readFileSync(join(folder, path))]));
  const hub = await startStandInHub();
  hub.commit('org/code', {
    'negated.py': `from transformers import BertConfig, BertModel

class Config(BertConfig):
    model_type = "negated"

class Model(BertModel):
    config_class = Config

    def forward(self, input_ids=None, attention_mask=None, token_type_ids=None, **options):
        output = super().forward(input_ids, attention_mask, token_type_ids, **options)
        output.last_hidden_state = -output.last_hidden_state
        return output
`,
  });
  const auto_map = { AutoConfig: 'org/code--negated.Config', AutoModel: 'org/code--negated.Model' };
  const config = { ...JSON.parse(files['config.json']), model_type: 'negated', auto_map };
  hub.commit('org/negated', { ...files, 'config.json': config });

  const data = join(scratchFolder(), 'texts.jsonl');
  writeFileSync(data, `${JSON.stringify(vectors.instances[1])}\n`);
  const env = {
    ...python,
    HF_ENDPOINT: hub.url,
    HF_HOME: scratchFolder(),
    TENSORLANE_CACHE_DIR: scratchFolder(),
  };
  const predict = (...flags) =>
    tensorlane(['predict', 'hf://org/negated', data, '--no-export', ...flags], { env });
  expect(await predict()).toMatchObject({ code: 1, stderr: expect.stringContaining('--trust-remote-code') });
  const { stdout, stderr } = await predict('--trust-remote-code');
  expect(stderr).toContain('1 done');
  expectSameAnswers(
    JSON.parse(stdout).prediction,
    vectors.predictions[1].map((value) => -value),
  );
}, 600_000);
