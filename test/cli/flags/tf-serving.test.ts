import { cpSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, expect, test } from '@jest/globals';
import { startAws } from '../../support/aws.ts';
import { fixtures } from '../../support/python.ts';
import { describeShared, testdata } from '../../support/shared.ts';
import {
  call,
  eventually,
  scratchFolder,
  serve,
  startTensorlane,
  tensorlane,
} from '../../support/tensorlane.ts';

const small = fixtures('small-models');
const withWarmUp = fixtures('tf-serving');

function file(text) {
  const path = join(scratchFolder(), 'server.config');
  writeFileSync(path, text);
  return path;
}

test('--port is for gRPC, REST is off unless asked for, and a flag with no effect is named', async () => {
  const flags = ['--port=0', '--model_name=m', `--model_base_path=${small}/half`, '--grpc_max_threads=4'];
  const server = await startTensorlane(['serve', ...flags], /Ready: (.*)/);
  expect(server.match[1]).toMatch(/^gRPC on [\d.:]+$/);
  expect(server.log()).toContain('--grpc_max_threads has no effect');
});

test("the image's MODEL_NAME and MODEL_BASE_PATH name the model", async () => {
  const server = await serve([], { env: { MODEL_NAME: 'add', MODEL_BASE_PATH: small } });
  expect((await server.call('/v1/models/add:predict', { instances: [{ a: 1, b: 2 }] })).json).toEqual({
    predictions: [3],
  });
});

test('its S3 variables reach a model and a config file in a bucket', async () => {
  const aws = await startAws();
  await aws.upload(join(small, 'half'), 'served/half');
  await aws.bucket.put(
    'models.config',
    `model_config_list { config { name: 'h' base_path: 's3://${aws.bucket.name}/served/half' } }`,
  );
  const env = { S3_ENDPOINT: new URL(aws.endpoint).host, S3_USE_HTTPS: '0' };
  const server = await serve([`--model_config_file=s3://${aws.bucket.name}/models.config`], { env });
  expect((await server.call('/v1/models/h:predict', { inputs: [2] })).json).toEqual({ outputs: [3] });
});

test('models.config sets versions and labels, is read again, and a broken edit changes nothing', async () => {
  const base = scratchFolder();
  cpSync(join(small, 'half/1'), join(base, '00000001'), { recursive: true });
  cpSync(join(withWarmUp, 'badly-warmed/1'), join(base, '2'), { recursive: true });
  const config = (stable) => `# Two versions
    model_config_list: { config: {
      name: "m", base_path: '${base}', model_platform: "tensorflow",
      model_version_policy { specific { versions: 1 versions: 2 } }
      version_labels { key: 'stable' value: ${stable} }
    } }`;
  const path = file(config(1));
  const flags = [
    `--model_config_file=${path}`,
    '--model_config_file_poll_wait_seconds=1',
    '--enable_model_warmup=false',
  ];
  const server = await serve(flags);
  const answer = async (route) =>
    (await server.call(`/v1/models/m${route}:predict`, { inputs: [10] })).json.outputs?.[0];
  expect(await Promise.all(['', '/versions/1', '/labels/stable'].map(answer))).toEqual([20, 7, 7]);

  writeFileSync(path, config(2));
  await eventually(async () => (await answer('/labels/stable')) === 20);
  writeFileSync(path, 'model_config_list { config {');
  await eventually(() => server.log().includes('was not applied'));
  expect(await answer('/labels/stable')).toBe(20);
});

test('the batching file limits runs and pads them to its sizes, and what is not honoured is reported', async () => {
  const batching = file(
    'max_batch_size { value: 2 }\nallowed_batch_sizes: 2\npad_variable_length_inputs: true',
  );
  const server = await serve([
    `--model_base_path=${small}/half`,
    '--enable_batching',
    `--batching_parameters_file=${batching}`,
  ]);
  await server.call('/v1/models/default:predict', { instances: [1, 2, 3, 4] });
  expect((await server.call('/v2/models/default/stats')).json.model_stats[0].batch_stats).toMatchObject([
    { batch_size: 2 },
  ]);
  expect(server.log()).toContain(': "pad_variable_length_inputs" not honoured');
  expect(server.log()).toMatch(/warmed up for batches of 2$/m);
});

test.each([
  ['nothing to serve', [], /Name what to serve/],
  ['a misspelt field', [`--model_config_file=${file('model_config_list { config { nmae: "m" } }')}`], /nmae/],
  [
    'a model with no path',
    [`--model_config_file=${file('model_config_list { config { name: "m" } }')}`],
    /no base_path/,
  ],
  ['a missing file', ['--model_config_file=absent.config'], /absent\.config/],
])('%s stops the server with a reason', async (_name, flags, reason) => {
  const { code, stderr } = await tensorlane(['serve', '--port=0', ...flags]);
  expect([code, stderr]).toEqual([1, expect.stringMatching(reason)]);
});

describeShared("TensorFlow Serving's own test files", () => {
  const upstream = (name) => testdata('tf-serving', name);
  let server;
  beforeAll(async () => {
    const config = readFileSync(upstream('good_model_config.txt'), 'utf8')
      .replace(/\$\{TEST_HALF_PLUS_TWO_DIR\}/, upstream('saved_model_half_plus_two_cpu'))
      .replace(/\$\{TEST_HALF_PLUS_THREE_DIR\}/, upstream('saved_model_half_plus_three'));
    server = await serve([
      `--model_config_file=${file(config)}`,
      '--enable_batching=true',
      `--batching_parameters_file=${upstream('batching_config.txt')}`,
      `--monitoring_config_file=${upstream('monitoring_config.txt')}`,
    ]);
  });

  test.each([
    ['half_plus_two:predict', '{"instances":[1.0,2.0,5.0]}', '{"predictions":[2.5,3.0,4.5]}'],
    ['half_plus_two/versions/123:predict', '{"inputs":[2.0,3.0,4.0]}', '{"outputs":[3.0,3.5,4.0]}'],
    [
      'half_plus_two:regress',
      '{"signature_name":"regress_x_to_y","examples":[{"x":2.0}]}',
      '{"results":[3.0]}',
    ],
    [
      'half_plus_two:classify',
      '{"signature_name":"classify_x_to_y","examples":[{"x":2.0}]}',
      '{"results":[[["",3.0]]]}',
    ],
    ['half_plus_three:predict', '{"instances":[1,2,5]}', '{"predictions":[3.5,4.0,5.5]}'],
  ])('%s gives the documented answer', async (route, body, expected) => {
    expect((await server.call(`/v1/models/${route}`, body)).text).toBe(expected);
  });

  test('the metadata equals its golden file', async () => {
    const golden = JSON.parse(readFileSync(upstream('half_plus_two_model_metadata.json'), 'utf8'));
    golden.model_spec.name = 'half_plus_two';
    expect((await server.call('/v1/models/half_plus_two/metadata')).json).toEqual(golden);
  });

  test('its dashboards find their metrics', async () => {
    await server.call('/v1/models/half_plus_three:predict', { inputs: [1] });
    expect((await call(`${server.url}/monitoring/prometheus/metrics`)).text).toMatch(
      /^:tensorflow:serving:request_count\{model_name="half_plus_three",status="OK"\} [1-9]/m,
    );
  });

  test('a model that keeps a count is neither probed nor batched', async () => {
    const counter = await serve([upstream('saved_model_counter')]);
    const run = async (signature_name) =>
      (await counter.call('/v1/models/saved_model_counter:predict', { signature_name, inputs: {} })).json
        .outputs;
    expect(await run('get_counter')).toBe(0);
    await run('incr_counter');
    expect(await run('get_counter')).toBe(1);
  });
});
