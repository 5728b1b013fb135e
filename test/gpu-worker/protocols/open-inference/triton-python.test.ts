/** The same `model.py` files on Tensorlane and on the real Triton, and then what only Tensorlane does with them. */
import { execFile } from 'node:child_process';
import { cpSync, mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { promisify } from 'node:util';
import { afterAll, beforeAll, describe, expect, test } from '@jest/globals';
import { packagePath } from '../../../../contracts/installation.ts';
import { startTriton } from '../../../../scripts/peers/triton.ts';
import { startDev } from '../../../support/dev.ts';
import { pythonProgram } from '../../../support/python.ts';
import { eventually, scratchFolder, serve, tensorlane } from '../../../support/tensorlane.ts';

const MODELS = packagePath('test/fixtures/triton-python');
const python = pythonProgram('triton');
const env = { TENSORLANE_PYTHON: python };

/** A new folder with these files. */
function folderOf(files) {
  const root = scratchFolder();
  for (const [path, text] of Object.entries(files)) {
    mkdirSync(dirname(join(root, path)), { recursive: true });
    writeFileSync(join(root, path), text);
  }
  return root;
}

const servers = {};
beforeAll(async () => {
  // Triton writes __pycache__ into its repository.
  const copy = scratchFolder();
  cpSync(MODELS, copy, { recursive: true });
  servers.triton = await startTriton({ repository: copy });
  servers.ours = await serve([`--model-repository=${MODELS}`], { env });
}, 300_000);
afterAll(() => servers.triton?.stop());

describe('unmodified tritonclient gets what it gets from Triton', () => {
  async function outcomes(protocol, { url, grpcAddress }) {
    const script = packagePath('test/gpu-worker/protocols/open-inference/python-cases.py');
    const address = protocol === 'http' ? new URL(url).host : grpcAddress;
    return JSON.parse((await promisify(execFile)(python, [script, protocol, address])).stdout);
  }

  /** Triton's first sentence, without the request's id, the paths of its stack or the names of its own modules. */
  const firstSentence = (error) =>
    error.replace(/^\[request id: .*?\] /, '').split(/\. NOTE|\n|c_python_backend_utils/)[0];

  test.each(['http', 'grpc'])('over %s', async (protocol) => {
    const [ours, triton] = await Promise.all(
      [servers.ours, servers.triton].map((each) => outcomes(protocol, each)),
    );
    for (const [name, outcome] of Object.entries(triton)) {
      if (outcome.error === undefined) continue;
      outcome.error = firstSentence(outcome.error);
      ours[name].error = ours[name].error?.slice(0, outcome.error.length);
    }
    if (protocol === 'grpc')
      for (const code of ['UNKNOWN', 'ALREADY_EXISTS', 'CANCELLED'])
        triton[code].status = 'StatusCode.FAILED_PRECONDITION';
    for (const each of [ours, triton])
      for (const name of ['facts', 'facts of a request'])
        each[name].facts.values = each[name].facts.values.map((text) => JSON.parse(text));
    // `gather` counts every request that it has seen, so this also shows that ours was run on nothing made up.
    expect(ours).toEqual(triton);
    // So that two servers cannot agree by both failing.
    expect(ours['an ensemble with more'].report.values).toEqual(['7cm 8.000 28.000', '7cm 1.000 3.000']);
    expect([ours['two rows'].centered.values, ours['two rows'].seen.values[0]]).toEqual([[-1, 1], 3]);
  });
});

describe('a Triton model in Python', () => {
  const fault = (name) =>
    servers.ours.call('/v2/models/faults/infer', {
      inputs: [{ name: 'fault', datatype: 'BYTES', shape: [1], data: [name] }],
    });
  const predict = (model, body) => servers.ours.call(`/v1/models/${model}:predict`, body);

  test("names the user's file and line in an exception", async () => {
    const line =
      readFileSync(join(MODELS, 'faults/1/model.py'), 'utf8').split('\n').indexOf('    raise error') + 1;
    expect((await fault('ValueError')).json.error).toMatch(`bad value\n\nAt:\n  model.py, line ${line}`);
  });

  test('loses one list of requests to a crash, and is initialized again', async () => {
    expect((await fault('crash')).json.error).toContain('exited with status 3');
    expect((await fault('none')).status).toBe(200);
  });

  test('may use DLPack, and give its response parameters', async () => {
    expect((await fault('DLPack')).json.outputs[0].data).toEqual([2]);
    expect((await fault('response parameters')).json.parameters).toEqual({
      text: 'é',
      count: -3,
      flag: true,
    });
  });

  test('gets no list of requests that differ in shape', async () => {
    const send = (shape, data) =>
      servers.ours.call('/v2/models/gather/infer', {
        inputs: [{ name: 'x', datatype: 'FP32', shape, data }],
      });
    const narrow = send([1, 1], [7]);
    await eventually(async () =>
      /pending_request_count\{model="gather".*\} 1/.test((await servers.ours.call('/metrics')).text),
    );
    const wide = [send([1, 2], [1, 3]), send([3, 2], [0, 0, 0, 0, 0, 6])];
    const replies = await Promise.all([narrow, ...wide]);
    expect(replies.map(({ json }) => [json.outputs[0].data, json.outputs[1].data[0]])).toEqual([
      [[0], 1],
      [[-1, 1], 2],
      [[-1, -1, -1, -1, -1, 5], 2],
    ]);
  });

  test("takes TensorFlow Serving's requests, within its config", async () => {
    expect((await predict('pipeline', { instances: ['a b', 'c'] })).json).toEqual({
      predictions: [['4.000 6.000'], ['2.000 2.000']],
    });
    for (const [model, body, status, message] of [
      ['completed', { instances: [[1, 2, 3]] }, 400, 'Expected [1,2], got [1,3]'],
      ['completed', { instances: new Array(5).fill([1, 2]) }, 400, 'batch-size must be <= 4'],
      [
        'faults',
        { instances: ['another type'] },
        500,
        '"y" is float32 in the config, but the model gave float64',
      ],
      [
        'faults',
        { instances: ['an output left out'] },
        500,
        '"z" is float32 in the config, but the model left it out',
      ],
    ]) {
      const reply = await predict(model, body);
      expect([reply.status, reply.json.error]).toEqual([status, expect.stringContaining(message)]);
    }
  });

  test('takes one record as its whole input, if it has no batch dimension', async () => {
    const { json } = await predict('facts', { instances: [[5, 6]] });
    expect(JSON.parse(json.predictions[0].facts[0]).x).toEqual(['x', [2], true, '[5, 6]']);
  });

  test('is not given a parameter that has been rounded', async () => {
    const body =
      '{"parameters":{"seed":9007199254740993},"inputs":[{"name":"x","datatype":"INT64","shape":[1],"data":[1]}]}';
    const { status, json } = await servers.ours.call('/v2/models/facts/infer', body);
    expect([status, json.error]).toEqual([400, expect.stringContaining('parameter "seed"')]);
  });

  test('logs, and is finalized when the server stops', async () => {
    await servers.ours.stop();
    expect(servers.ours.log()).toMatch(/facts version 1: warning: facts is ready.*facts is finalized/s);
  });
});

describe('a load', () => {
  const TENSORS = `backend: "python"
    input { name: "x" data_type: TYPE_INT32 dims: [1] } output { name: "y" data_type: TYPE_INT32 dims: [1] }`;
  const code = (...lines) =>
    ['import os, numpy as np, triton_python_backend_utils as pb', 'class TritonPythonModel:', ...lines]
      .join('\n  ')
      .replace('\n  class', '\nclass');
  const ANSWER =
    'def execute(self, requests): return [pb.InferenceResponse([pb.Tensor("y", np.array([os.getpid()], np.int32))])]';
  const REFUSED = {
    calls: [
      code(
        'def execute(self, r): return [pb.InferenceRequest(model_name="m", inputs=[], requested_output_names=[]).exec()]',
      ),
      'model.py, line 3: exec, a call to another model, is not supported. Join the models in an ensemble',
    ],
    decoupled: [
      code(
        'def auto_complete_config(c): c.set_model_transaction_policy({"decoupled": True}); return c',
        ANSWER,
      ),
      'model_transaction_policy.decoupled is not supported',
    ],
    contradicts: [
      code(
        'def auto_complete_config(c): c.add_input({"name": "x", "data_type": "TYPE_INT32", "dims": [2]})',
        ANSWER,
      ),
      "input 'x' has dims [2], but config.pbtxt has [1]",
    ],
    raises: [code('def initialize(self, args): args["absent"]', ANSWER), 'model.py, line 3: KeyError'],
  };
  let server;
  beforeAll(async () => {
    const files = {
      'twice/config.pbtxt': `${TENSORS} instance_group { count: 2 }`,
      'twice/1/model.py': code('def load(self, other): other.load_model(); other.exec()', ANSWER),
      'twice/1/model.onnx': 'The code may read this, but it is not the model.',
    };
    for (const [name, [text]] of Object.entries(REFUSED))
      Object.assign(files, { [`${name}/config.pbtxt`]: TENSORS, [`${name}/1/model.py`]: text });
    server = await serve([`--model-repository=${folderOf(files)}`], { env });
  });

  test.each(Object.keys(REFUSED))('fails with the reason for a model that %s', async (name) => {
    const { json } = await server.call('/v2/repository/index', '');
    expect(json.find((each) => each.name === name).reason).toContain(REFUSED[name][1]);
  });

  test('starts a process for each instance, and takes model.py over an ONNX file beside it', async () => {
    const pid = async () =>
      (await server.call('/v1/models/twice:predict', { instances: [0] })).json.predictions[0];
    expect(new Set([await pid(), await pid(), await pid()]).size).toBe(2);
  });
});

test('a pushed model finds the files that lay beside its versions', async () => {
  const dev = await startDev([], { env });
  const pushed = await tensorlane(['push', join(MODELS, 'facts')], { env: { ...dev.env, ...env } });
  expect(pushed).toMatchObject({ code: 0 });
  const { json } = await dev.call('/v1/models/facts:predict', { inputs: [1] });
  expect(JSON.parse(json.outputs.facts[0])).toMatchObject({
    folder: 'facts',
    model_dir: '1',
    files: ['beside\n', 'version', 'model'],
  });
});
