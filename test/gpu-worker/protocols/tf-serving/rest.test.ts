import { join } from 'node:path';
import { gzipSync } from 'node:zlib';
import { beforeAll, describe, expect, test } from '@jest/globals';
import { repositoryOf } from '../../../support/models.ts';
import { fixtures } from '../../../support/python.ts';
import { serve } from '../../../support/tensorlane.ts';

const small = (name) => join(fixtures('small-models'), name);
const repository = repositoryOf({
  strict: [small('half'), 'strict_json: true'],
  pairs: [small('half'), 'batching: {max_batch_size: 2}'],
  ragged: [small('rowsum'), 'ragged_instances: group'],
  lenient: [small('add'), 'extra_keys: ignore\ndefaults: {b: 0}'],
  'only-y': [small('stats'), 'outputs: [y]'],
});
const roots = [fixtures('small-models'), fixtures('tf-serving'), repository];

let server;
beforeAll(async () => {
  server = await serve([...roots, '--cors-origin', 'https://app.example']);
});

const predict = (model, body, headers) => server.call(`/v1/models/${model}:predict`, body, headers);

describe('answers', () => {
  test.each([
    ['rows', 'half', '{"instances":[1.0,2.0,5.0]}', '{"predictions":[2.5,3.0,4.5]}'],
    ['named rows', 'add', '{"instances":[{"a":1,"b":2},{"b":4,"a":3}]}', '{"predictions":[3.0,7.0]}'],
    ['columns', 'add', '{"inputs":{"a":[1,3],"b":[2,4]}}', '{"outputs":[3.0,7.0]}'],
    ['a bare column', 'half', '{"inputs":[4]}', '{"outputs":[4.0]}'],
    [
      'a signature named last',
      'half',
      '{"instances":[4],"signature_name":"serving_default"}',
      '{"predictions":[4.0]}',
    ],
    [
      'a version',
      'half/versions/1',
      '\uFEFF { "instances" : [ 4 ] , "note" : {} }\n',
      '{"predictions":[4.0]}',
    ],
    ['everyday decimals', 'half', '{"instances":[0.37,3,2222223]}', '{"predictions":[2.185,3.5,1111113.5]}'],
    [
      'int64 without loss',
      'echo64',
      '{"instances":[9007199254740993,-9223372036854775808]}',
      '{"predictions":[9007199254740993,-9223372036854775808]}',
    ],
    ['NaN and Infinity', 'half', '{"instances":[NaN,Infinity,2]}', '{"predictions":[NaN,Infinity,3.0]}'],
    ['NaN in strict JSON', 'strict', '{"instances":["NaN",2]}', '{"predictions":["NaN",3.0]}'],
    ['a scalar among columns', 'scale', '{"inputs":{"x":[1,2],"k":3}}', '{"outputs":[3.0,6.0]}'],
    [
      'a scalar in each row',
      'scale',
      '{"instances":[{"x":1,"k":3},{"x":2,"k":3}]}',
      '{"predictions":[3.0,6.0]}',
    ],
    ['ragged rows, if allowed', 'ragged', '{"instances":[[1,2,3],[4]]}', '{"predictions":[6,4]}'],
    [
      'extra keys, if allowed',
      'lenient',
      '{"instances":[{"a":1,"b":2,"order_id":"o7"}]}',
      '{"predictions":[3.0]}',
    ],
    [
      'gaps, with a default',
      'lenient',
      '{"instances":[{"a":1},{"a":2,"b":null}]}',
      '{"predictions":[1.0,2.0]}',
    ],
    ['outputs chosen by the call', 'stats', '{"inputs":[1],"output_filter":["y"]}', '{"outputs":[2.0]}'],
    ['outputs chosen by the model', 'only-y', '{"inputs":[1]}', '{"outputs":[2.0]}'],
    ['a lookup table', 'vocab', '{"instances":["green","pink",{"b64":"cmVk"}]}', '{"predictions":[1,-1,0]}'],
    [
      'a shape that only the signature refuses',
      'half',
      '{"instances":[[2],[4]]}',
      '{"predictions":[[3.0],[4.0]]}',
    ],
    [
      'features for a model that parses examples',
      'ages',
      '{"instances":[{"age":31}],"output_filter":["outputs"]}',
      '{"predictions":[[372.0]]}',
    ],
  ])('%s', async (_name, model, body, expected) => {
    const reply = await predict(model, body, { 'content-type': 'application/x-www-form-urlencoded' });
    expect([reply.status, reply.text]).toEqual([200, expected]);
  });

  test('every type comes back as it went', async () => {
    const row = {
      in_bool: true,
      in_string: 'héllo',
      in_float16: 0.5,
      in_bfloat16: -1.5,
      in_float64: 0.1,
      in_float32: 0.1,
    };
    for (const bits of [8, 16, 32, 64])
      Object.assign(row, { [`in_int${bits}`]: -bits, [`in_uint${bits}`]: 100 + bits });
    expect((await predict('echo', { instances: [row, row] })).json).toEqual({ predictions: [row, row] });
  });

  test('an output named *_bytes is base64', async () => {
    expect((await predict('bytes', { instances: ['hi'] })).json.predictions).toEqual([
      { y_bytes: { b64: btoa('hi!') }, size: 2 },
    ]);
  });

  test('classify and regress build examples, typed as the model parses them', async () => {
    const body = { context: { age: 50 }, examples: [{ age: 25 }, {}] };
    expect((await server.call('/v1/models/ages:regress', body)).json).toEqual({ results: [300, 600] });
    expect((await server.call('/v1/models/ages:classify', body)).text).toBe(
      '{"results":[[["old",0.25],["young",0.75]],[["old",0.5],["young",0.5]]]}',
    );
  });

  test('a gzipped body is read, and the answer names its version', async () => {
    const reply = await predict('half', gzipSync('{"instances":[2]}'), { 'content-encoding': 'gzip' });
    expect(reply.json).toEqual({ predictions: [3] });
    expect(reply.headers.get('x-model-version')).toBe('1');
  });
});

describe('refusals', () => {
  test.each([
    [
      'a wrong type',
      'half',
      '{"instances":[1,"two"]}',
      /instances\[1\]: input "x" takes float32, but got the string "two".*valid request/,
    ],
    [
      'a shape that the graph refuses',
      'dense',
      '{"instances":[[1,2]]}',
      /"x" has shape \[1,2\], but dense version 1 takes \[-1,3\]/,
    ],
    ['an integer past int64', 'echo64', '{"instances":[9223372036854775808]}', /outside/],
    [
      'rows that disagree on a scalar',
      'scale',
      '{"instances":[{"x":1,"k":3},{"x":2,"k":4}]}',
      /instances\[1\]: input "k"/,
    ],
    [
      'ragged rows',
      'rowsum',
      '{"instances":[[1,2,3],[4]]}',
      /instances\[1\].*\[1\].*\[3\].*ragged_instances/,
    ],
    [
      'an extra key',
      'add',
      '{"instances":[{"a":1,"b":2,"order_id":"o7"}]}',
      /"order_id" is not an input; the inputs are "[ab]", "[ab]"/,
    ],
    [
      'a null',
      'add',
      '{"instances":[{"a":1,"b":1},{"a":2,"b":null}]}',
      /instances\[1\]: input "b" is missing or null/,
    ],
    [
      'a picture for floats',
      'dense',
      `{"instances":[{"b64":"${'A'.repeat(9999)}"}]}`,
      /^.{0,200}"image:".{0,300}$/,
    ],
    ['outputs that are not rows', 'stats', '{"instances":[1]}', /"limits" \[2\].*Send "inputs"/],
    ['an unknown output', 'stats', '{"inputs":[1],"output_filter":["z"]}', /"z" is not in signature/],
    [
      'an unknown signature',
      'half',
      '{"signature_name":"score","inputs":[1]}',
      /"score" not found.*"serving_default"/,
    ],
    ['no instances', 'half', '{}', /Missing 'inputs' or 'instances' key/],
    ['an empty body', 'half', '', /The document is empty/],
    ['broken JSON', 'half', '{"instances":[1,]}', /JSON Parse error.*offset: 16/],
    ['two requests', 'half', '{"instances":[1]}\n{"instances":[2]}', /several JSON objects/],
    ['UTF-16', 'half', Buffer.from('\uFEFF{"instances":[1]}', 'utf16le'), /UTF-16/],
    ['gzip with no header', 'half', gzipSync('{"instances":[1]}'), /Content-Encoding: gzip/],
  ])('%s gets a 400 that says what to do', async (_name, model, body, message) => {
    const { status, json } = await predict(model, body, { 'content-type': 'application/json' });
    expect([status, json.error]).toEqual([400, expect.stringMatching(message)]);
  });

  test('an unknown model or version gets a 404 that lists what exists', async () => {
    expect(await predict('hlaf', { inputs: [1] })).toMatchObject({
      status: 404,
      text: expect.stringContaining('half'),
    });
    expect((await predict('half/versions/7', { inputs: [1] })).status).toBe(404);
    expect((await server.call('/v1/models/hlaf')).json.error).toMatch(
      /^Could not find any versions of model hlaf/,
    );
  });
});

describe('callers at the same moment', () => {
  const many = (count, send) => Promise.all(Array.from({ length: count }, (_, index) => send(index)));
  const runSizes = async (model) =>
    (await server.call(`/v2/models/${model}/stats`)).json.model_stats[0].batch_stats.map(
      (each) => each.batch_size,
    );

  test('each gets its own answer, whatever shapes, scalars and mistakes the others send', async () => {
    await many(120, async (index) => {
      const row = Array(1 + (index % 3)).fill(index);
      const [sum, scaled, product] = await Promise.all([
        predict('rowsum', { instances: [row] }),
        predict('scale', { inputs: { x: [index], k: index % 4 } }),
        predict('dense', { instances: [row] }),
      ]);
      expect(sum.json).toEqual({ predictions: [index * row.length] });
      expect(scaled.json).toEqual({ outputs: [index * (index % 4)] });
      expect(product.json.predictions).toEqual(row.length === 3 ? [[index * 3]] : undefined);
    });
  });

  test('a model that mixes rows sees one call at a time', async () => {
    expect(server.log()).toMatch(/mean version 1: .* runs unbatched/);
    await many(40, async (index) => {
      expect((await predict('mean', { instances: [index, index + 2] })).json.predictions).toEqual([-1, 1]);
    });
  });

  test('no run passes the batch limit', async () => {
    expect((await predict('pairs', { instances: [0, 2, 4, 6, 8] })).json.predictions).toEqual([
      2, 3, 4, 5, 6,
    ]);
    expect((await runSizes('pairs')).sort()).toEqual([1, 2]);
  });
});

describe('large JSON, which other threads read and write', () => {
  const rows = Array.from({ length: 4 }, (_, row) =>
    Array.from({ length: 30_000 }, (_, index) => (row + index) % 4096),
  );
  const squares = JSON.stringify(rows.map((row) => row.map((value) => value * value)));

  test('gives the same answers', async () => {
    const replies = await Promise.all(
      ['instances', 'inputs', 'instances'].map((key) => predict('square', { [key]: rows })),
    );
    for (const { json } of replies) expect(JSON.stringify(json.predictions ?? json.outputs)).toBe(squares);
  });

  test('gives the same answers in the Open Inference Protocol', async () => {
    const inputs = [{ name: 'x', datatype: 'FP32', shape: [4, 30_000], data: rows }];
    const { id, outputs } = (await server.call('/v2/models/square/infer', { id: 'r1', inputs })).json;
    expect([id, outputs[0].shape, String(outputs[0].data)]).toEqual([
      'r1',
      [4, 30_000],
      String(JSON.parse(squares)),
    ]);
  });

  test('gives the same refusals', async () => {
    const { status, json } = await predict('square', { instances: [...rows, [true]] });
    expect([status, json.error]).toEqual([
      400,
      expect.stringMatching(/instances\[4\].*got true.*square version 1/),
    ]);
  });
});

describe('warm-up records', () => {
  test('are replayed before a version serves, and are not counted as requests', async () => {
    const [stats] = (await server.call('/v2/models/warmed/stats')).json.model_stats;
    expect(stats.batch_stats).toMatchObject([{ batch_size: 7, compute_infer: { count: 2 } }]);
    expect(stats.inference_count).toBe(0);
  });

  test('fail the load if one fails, and the status names it', async () => {
    expect((await server.call('/v1/models/badly-warmed')).json.model_version_status).toEqual([
      {
        version: '1',
        state: 'END',
        status: { error_code: 'UNKNOWN', error_message: expect.stringMatching(/record 2: .*"retired"/) },
      },
    ]);
  });
});

test("the status has TensorFlow Serving's form", async () => {
  expect((await server.call('/v1/models/half')).json).toEqual({
    model_version_status: [
      { version: '1', state: 'AVAILABLE', status: { error_code: 'OK', error_message: '' } },
    ],
  });
});

test('only an allowed origin passes the preflight, and it can read errors too', async () => {
  const preflight = (origin) =>
    fetch(`${server.url}/v2/models/half/infer`, { method: 'OPTIONS', headers: { origin } });
  const allowed = await preflight('https://app.example');
  expect([allowed.status, allowed.headers.get('access-control-allow-credentials')]).toEqual([204, null]);
  expect((await preflight('https://other.example')).status).toBe(403);
  const { headers } = await predict('hlaf', {}, { origin: 'https://app.example' });
  expect(headers.get('access-control-allow-origin')).toBe('https://app.example');
});

test('Prometheus is told of requests, errors and outputs that are not finite', async () => {
  const value = async (name) =>
    Number(
      new RegExp(`^tensorlane_${name}_total\\{model="strict"\\} (\\d+)`, 'm').exec(
        (await server.call('/metrics')).text,
      )?.[1] ?? 0,
    );
  const read = () => Promise.all(['requests', 'client_errors', 'non_finite_outputs'].map(value));
  const before = await read();
  await predict('strict', '{"instances":[NaN,1,NaN]}');
  await predict('strict', '{"instances":[true]}');
  expect((await read()).map((count, index) => count - before[index])).toEqual([2, 1, 2]);
});
