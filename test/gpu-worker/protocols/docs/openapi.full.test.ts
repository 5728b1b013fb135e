import { execFile } from 'node:child_process';
import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { beforeAll, describe, expect, test } from '@jest/globals';
import { configuredModels } from '../../../support/configured-models.ts';
import { fixtures, pythonProgram } from '../../../support/python.ts';
import { describeShared, testdata } from '../../../support/shared.ts';
import { call, scratchFolder, serve, tensorlane } from '../../../support/tensorlane.ts';

/** With THOROUGH=1, `inspect` and the fuzzer run on every model of the third-party test data. It takes minutes. */
const { THOROUGH } = process.env;
const ours = (name) => join(fixtures('processing'), 'models', name);
const small = (name) => join(fixtures('small-models'), name);
const python = pythonProgram('openapi');

/** Posts every JSON example of the document, and lists those that did not get a 200. */
async function refusedExamples(server, { paths }) {
  const refused = [];
  for (const [path, { post }] of Object.entries(paths)) {
    for (const [name, { value }] of Object.entries(
      post?.requestBody.content['application/json'].examples ?? {},
    )) {
      const { status, text } = await server.call(path, value);
      if (status !== 200) refused.push(`${path} ${name}: ${text}`);
    }
  }
  return refused;
}

async function run(program, args) {
  const options = { cwd: scratchFolder(), maxBuffer: 2 ** 26 };
  const {
    code = 0,
    stdout,
    stderr,
  } = await promisify(execFile)(program, args, options).catch((error) => error);
  return { code, output: stdout + stderr };
}

async function fuzz(server, query, examples) {
  const { code, output } = await run(pythonProgram('openapi', 'schemathesis'), [
    ...[
      'run',
      `${server.url}/openapi.json${query}`,
      '--checks',
      'not_a_server_error',
      '--phases',
      'examples,fuzzing',
    ],
    ...['--seed', '1', '--max-examples', String(examples), '--suppress-health-check', 'all', '--no-color'],
  ]);
  expect(output).toMatch(/[1-9]\d* generated, [1-9]\d* passed/);
  expect(code === 0 ? '' : output).toBe('');
  return output;
}

describe('/openapi.json', () => {
  const repository = configuredModels({
    ...Object.fromEntries(
      ['wide', 'digits', 'decoder', 'people', 'never'].map((name) => [name, [ours(name)]]),
    ),
    ...Object.fromEntries(
      ['scale', 'stats', 'echo64', 'rowsum', 'vocab'].map((name) => [name, [small(name)]]),
    ),
    'odd {name}?#%': [small('add')],
    colors: [ours('colors'), 'image:\nclasses:'],
    segment: [ours('segment'), 'image:\nmask:'],
    embed: [
      ours('vectors'),
      'text: { tokenizer: bpe.json }\nembedding:',
      { 'bpe.json': readFileSync(join(fixtures('trained-tokenizers', 'pretrained'), 'bpe.json')) },
    ],
    broken: [ours('colors'), 'classes: { output: nothing }'],
  });
  let server;
  let document;
  beforeAll(async () => {
    server = await serve([repository]);
    document = (await server.call('/openapi.json')).json;
  });

  test('has an example that gets a 200, even where the signature does not say what the graph accepts', async () => {
    const without = Object.entries(document.paths).filter(
      ([path, { post }]) =>
        path.endsWith(':predict') && !post.requestBody.content['application/json'].examples.serving_default,
    );
    expect(Object.keys(document.paths).filter((path) => path.endsWith(':predict'))).toHaveLength(14);
    expect(without.map(([path]) => path)).toEqual(['/v1/models/never:predict']);
    expect(await refusedExamples(server, document)).toEqual([]);
  });

  test('is valid OpenAPI, and its examples fit their schemas', async () => {
    const file = join(scratchFolder(), 'openapi.json');
    writeFileSync(file, JSON.stringify(document));
    const script = `import json, sys, jsonschema, openapi_spec_validator
document = json.load(open(sys.argv[1]))
openapi_spec_validator.validate(document)
posts = [path["post"] for path in document["paths"].values() if "post" in path]
for body in [body["content"]["application/json"] for post in posts for body in (post["requestBody"], post["responses"]["200"])]:
    for example in body.get("examples", {}).values():
        jsonschema.Draft202012Validator({**body["schema"], "components": document["components"]}).validate(example["value"])`;
    expect(await run(python, ['-c', script, file])).toEqual({ code: 0, output: '' });
  });

  test('gives the fuzzer no 5xx', async () => {
    await fuzz(
      server,
      THOROUGH ? '' : '?model=scale&model=people&model=colors&model=embed',
      THOROUGH ? 100 : 8,
    );
  }, 900_000);

  test('says why a model has no example, cannot be described, or is unknown', async () => {
    expect((await server.call('/docs/models/never')).json.signatures[0].problem).toMatch(
      /refused every made-up input.*indices/,
    );
    expect(document.info.description).toMatch(/1 more not described/);
    expect((await server.call('/openapi.json?model=broken')).json.error).toMatch(/classes\.output/);
    expect((await server.call('/docs/models/nobody')).status).toBe(404);
    expect((await server.call('/docs/models/%ff')).status).toBe(400);
    expect((await server.call('/openapi.json', {})).status).toBe(405);
  });
});

describeShared('every third-party model that loads', () => {
  const folders = [
    'fashion-mnist-model',
    'keras/fer2013_mini_xception.h5',
    'tfx/chicago-taxi',
    ...['tf-serving', 'tfjs', 'tfjs/saved_models', 'onnx', 'face-models'],
    ...['repository-tensorflow', 'repository-onnx', 'autocomplete-savedmodel', 'autocomplete-onnx'].map(
      (name) => `triton/${name}`,
    ),
  ];
  let server;
  let document;
  let places;
  beforeAll(async () => {
    const inside = (folder) =>
      readdirSync(testdata(folder), { withFileTypes: true })
        .filter((entry) => entry.isDirectory())
        .map(({ name }) => `${folder}/${name}`);
    const models = [...folders.slice(0, 3), ...folders.slice(3).flatMap(inside)].filter(
      (path) => !folders.slice(3).includes(path),
    );
    places = new Map(
      models
        .filter((path) => THOROUGH || !path.includes('resnet50'))
        .map((path) => [path.replace(/\W/g, '-'), testdata(path)]),
    );
    server = await serve([...places].flatMap(([name, place]) => ['--model', `${name}=${place}`]));
    // Of so many models, each loads on first use.
    for (const name of places.keys()) await server.call(`/docs/models/${name}`);
    document = (await server.call('/openapi.json')).json;
  }, 300_000);
  const loaded = () =>
    Object.keys(document.paths).flatMap((path) => /^\/v1\/models\/(.*):predict$/.exec(path)?.[1] ?? []);

  test('has an example for each signature, and each gets a 200', async () => {
    const problems = [];
    for (const name of loaded()) {
      const { signatures } = (await server.call(`/docs/models/${name}`)).json;
      problems.push(...signatures.flatMap(({ example, problem }) => (example ? [] : `${name}: ${problem}`)));
    }
    expect(loaded().length).toBeGreaterThanOrEqual(45);
    expect(Object.keys(document.paths)).toEqual(
      expect.arrayContaining(['classify', 'regress'].map((verb) => `/v1/models/tfx-chicago-taxi:${verb}`)),
    );
    expect([...problems, ...(await refusedExamples(server, document))]).toEqual([]);
  });

  test("gets a 200 for inspect's request", async () => {
    for (const name of THOROUGH ? loaded() : ['tfx-chicago-taxi']) {
      const { request } = JSON.parse((await tensorlane(['inspect', places.get(name), '--json'])).stdout);
      expect([name, (await call(`${server.url}/v1/models/${name}:predict`, request)).status]).toEqual([
        name,
        200,
      ]);
    }
  }, 900_000);

  test('gives the fuzzer no 5xx', async () => {
    const few = '?model=tf-serving-saved_model_half_plus_two_cpu&model=triton-repository-onnx-simple_string';
    await fuzz(server, THOROUGH ? '' : few, THOROUGH ? 25 : 5);
  }, 1_800_000);
});
