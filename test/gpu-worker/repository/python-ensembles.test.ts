/** The usual Triton pipeline: Python before a model and Python after it. The model is PyTorch's, or a forest. */
import { execFileSync } from 'node:child_process';
import { cpSync, mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, describe, expect, test } from '@jest/globals';
import { packagePath } from '../../../contracts/installation.ts';
import { startDev } from '../../support/dev.ts';
import { tablePython } from '../../support/table-python.ts';
import { scratchFolder, tensorlane } from '../../support/tensorlane.ts';
import { torchPython } from '../../support/torch-python.ts';

const TEXTS = ['one', 'two words', 'and then three', 'a b c d e', 'last of all the texts'];
/** What the model `words` gives for those. */
const COUNTS = JSON.stringify(TEXTS.map((text) => [text.split(' ').length, text.length]));

/** Each script saves a model, and prints its library's answers. */
const KINDS = {
  PyTorch: {
    python: torchPython,
    config: 'platform: "pytorch_libtorch"',
    names: ['INPUT__0', 'OUTPUT__0'],
    script: `import torch
torch.manual_seed(1)
model = torch.nn.Linear(2, 1)
torch.jit.script(model).save("model.pt")
print(model(torch.tensor(${COUNTS}).float()).flatten().tolist())`,
  },
  FIL: {
    python: tablePython,
    config: `backend: "fil" parameters [
      { key: "model_type" value { string_value: "xgboost_json" } },
      { key: "output_class" value { string_value: "false" } }]`,
    names: ['input__0', 'output__0'],
    script: `import xgboost
data = xgboost.DMatrix(__import__("numpy").array(${COUNTS}), label=[1, 4, 9, 16, 25])
model = xgboost.train({"nthread": 1}, data, 8)
model.save_model("xgboost.json")
print(model.predict(data).tolist())`,
  },
};

describe.each(Object.entries(KINDS))('with %s in the middle', (_, { python, config, names, script }) => {
  const [input, output] = names;
  const [models, cwd] = [scratchFolder(), scratchFolder()];
  let [dev, env, expected] = [];

  beforeAll(async () => {
    env = { TENSORLANE_PYTHON: await python() };
    for (const name of ['words', 'report', 'pipeline'])
      cpSync(packagePath('test/fixtures/triton-python', name), join(models, name), { recursive: true });
    const ensemble = join(models, 'pipeline/config.pbtxt');
    const steps = readFileSync(ensemble, 'utf8').replace('"completed"', '"middle"');
    writeFileSync(ensemble, steps.replace('"x"', `"${input}"`).replace('"y"', `"${output}"`));
    mkdirSync(join(models, 'middle/1'), { recursive: true });
    writeFileSync(
      join(models, 'middle/config.pbtxt'),
      `${config} max_batch_size: 8
      input { name: "${input}" data_type: TYPE_FP32 dims: [2] } output { name: "${output}" data_type: TYPE_FP32 dims: [1] }`,
    );
    const printed = execFileSync(env.TENSORLANE_PYTHON, ['-c', script], {
      cwd: join(models, 'middle/1'),
      stdio: 'pipe',
    });
    expected = JSON.parse(printed).map((score) => score.toFixed(3));
    // The first step refuses the empty text.
    writeFileSync(join(cwd, 'rows.jsonl'), [...TEXTS, ''].map((text) => JSON.stringify({ text })).join('\n'));
    dev = await startDev(['--models', models], { env });
  }, 600_000);

  function expectScores({ stderr }, file) {
    const lines = readFileSync(join(cwd, file), 'utf8')
      .trimEnd()
      .split('\n')
      .map((line) => JSON.parse(line));
    expect(lines.flatMap(({ prediction }) => prediction)).toEqual(expected);
    expect(stderr).toContain("no text (step 'words')");
  }

  test("live calls get the library's answers", async () => {
    const inputs = [{ name: 'text', datatype: 'BYTES', shape: [4, 1], data: TEXTS.slice(0, 4) }];
    const { json } = await dev.call('/v2/models/pipeline/infer', { inputs });
    expect(json).toMatchObject({ outputs: [{ data: expected.slice(0, 4) }] });
    expect(new Set(expected).size).toBeGreaterThan(2);
  });

  test('so does a job, in which a record that a step refuses fails alone', async () => {
    const job = ['batch', '--model-name', 'pipeline', '--data', 'rows.jsonl', '--wait', '-o', 'job.jsonl'];
    expectScores(await tensorlane(job, { env: dev.env, cwd }), 'job.jsonl');
    await dev.stop();
  });

  test('and so does predict', async () => {
    expectScores(
      await tensorlane(['predict', join(models, 'pipeline'), 'rows.jsonl', '-o', 'local.jsonl'], {
        env,
        cwd,
      }),
      'local.jsonl',
    );
  });
});
