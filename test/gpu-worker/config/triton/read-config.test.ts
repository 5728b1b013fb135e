import { readdirSync, readFileSync } from 'node:fs';
import { describe, expect, test } from '@jest/globals';
import { parseTextFormat } from '../../../../gpu-worker/config/text-format/parse.ts';
import {
  configType,
  readTritonConfig,
  readTritonConfigJson,
} from '../../../../gpu-worker/config/triton/read-config.ts';
import { describeShared, testdata } from '../../../support/shared.ts';

const origin = { name: 'm', source: 'm/config.pbtxt' };
const read = (text) => readTritonConfig(text, origin);

const tensor = (side, name) => `${side} { name: "${name}" data_type: TYPE_FP32 dims: 1 }`;
const step = (model, from, to) =>
  `step { model_name: "${model}" model_version: -1 input_map { key: "x" value: "${from}" } output_map { key: "y" value: "${to}" } }`;
const ensemble = (...steps) =>
  `platform: "ensemble" ${tensor('input', 'in')} ${tensor('output', 'out')} ensemble_scheduling { ${steps.join(' ')} }`;

describe('config.pbtxt', () => {
  test.each([
    ['version_policy { latest { num_versions: 2 } }', { versions: { kind: 'latest', count: 2 } }],
    ['version_policy: { all: {} }', { versions: { kind: 'all' } }],
    [
      'version_policy { specific { versions: [1, 3] } }',
      { versions: { kind: 'specific', versions: [1, 3] } },
    ],
    ['max_batch_size: 0', { batching: { enabled: false } }],
    ['max_batch_size: 8', { batching: { maxBatchSize: 8 } }],
    [
      'max_batch_size: 8 dynamic_batching { preferred_batch_size: 4 max_queue_delay_microseconds: 2500 default_queue_policy { max_queue_size: 9 } }',
      { batching: { maxBatchSize: 4, maxDelayMs: 2.5, maxQueuedCalls: 9 } },
    ],
    ['instance_group [{ count: 2 }, { kind: KIND_CPU }]', { batching: { concurrency: 3 } }],
    ['default_model_filename: "net.onnx"', { load: { filename: 'net.onnx' } }],
    ['model_operations { op_library_filename: "/ops/a.so" }', { load: { opLibraries: ['/ops/a.so'] } }],
    [
      `parameters [{ key: "TF_SIGNATURE_DEF" value { string_value: "score" } },
        { key: "TF_GRAPH_TAG" value { string_value: "serve,gpu" } }, { key: "TF_NUM_INTRA_THREADS" value { string_value: "2" } }]`,
      { signature: 'score', load: { tags: ['serve', 'gpu'], threads: 2 } },
    ],
  ])('%s', (text, expected) => {
    const { triton, ...settings } = read(text);
    expect(settings).toEqual({ batching: {}, load: {}, ...expected });
    expect(triton.ignored).toEqual([]);
  });

  test('a graph is told the shapes that it sees: reshaped, and with the batch dimension', () => {
    const { load } = read(`max_batch_size: 2 ${tensor('output', 'y')}
      input { name: "x" data_type: TYPE_STRING dims: [4, -1] reshape { shape: [2, 2, -1] } }`);
    expect(load.declared).toEqual({
      inputs: [{ name: 'x', dtype: 'string', shape: [-1, 2, 2, -1] }],
      outputs: [{ name: 'y', dtype: 'float32', shape: [-1, 1] }],
    });
  });

  test('every setting that has no effect is named', () => {
    const { ignored } = read(`name: "other" max_batch_size: 8 response_cache { enable: true }
      input { name: "x" allow_ragged_batch: true is_shape_tensor: false }
      optimization { execution_accelerators { gpu_execution_accelerator { name: "tensorrt" } } }
      dynamic_batching { preferred_batch_size: [2, 4] priority_levels: 2 default_queue_policy { timeout_action: DELAY } }
      instance_group { gpus: [0, 1] rate_limiter { priority: 1 } }
      parameters { key: "TF_INIT_OPS_FILE" value { string_value: "init.json" } }`).triton;
    expect(ignored.map((note) => note.split(/[: ]/)[0])).toEqual([
      'response_cache.enable',
      'input.allow_ragged_batch',
      'optimization.execution_accelerators',
      'dynamic_batching.priority_levels',
      'dynamic_batching.default_queue_policy.timeout_action',
      'instance_group.rate_limiter.priority',
      'parameters.TF_INIT_OPS_FILE',
      'name',
      'instance_group.gpus',
    ]);
  });

  test.each([
    [
      '\nmax_batchsize: 8',
      'm/config.pbtxt:2:1: ModelConfig has no field "max_batchsize". Did you mean max_batch_size?',
    ],
    ['platform: "tensorrt_plan"', 'm/config.pbtxt: platform "tensorrt_plan" is not supported'],
    ['backend: "python" parameters { key: "EXECUTION_ENV_PATH" value {} }', 'in a requirements.txt'],
    ['backend: "pytorch" runtime: "model.py"', 'runtime "model.py" is not supported'],
    ['batch_input { kind: BATCH_ELEMENT_COUNT }', 'batch_input is not supported'],
    ['model_transaction_policy { decoupled: true }', 'model_transaction_policy.decoupled is not supported'],
    ['platform: "tensorflow_graphdef"', "must specify 'input'"],
    ['platform: "ensemble"', 'ensemble scheduling must be set'],
    [`${tensor('input', 'x')} ${tensor('input', 'x')}`, "model input 'x' is listed twice"],
    [
      'input { name: "x" dims: [2, -1] reshape { shape: [-1, 2] } }',
      'has different size for dims and reshape',
    ],
    ['max_batch_size: 2 dynamic_batching { preferred_batch_size: 4 }', 'must be <= max batch size'],
    [
      'output { name: "y" label_filename: "../other/labels.txt" }',
      "must be a path inside the model's folder",
    ],
    ['default_model_filename: "/models/a.onnx"', "must be a path inside the model's folder"],
    [
      'model_warmup { inputs { key: "x" value { input_data_file: "../../a" } } }',
      "must be a path inside the model's folder",
    ],
    [ensemble(step('a', 'in', 'mid')), `output "out" is in no step's output_map`],
    [
      ensemble(step('a', 'two', 'out'), step('b', 'out', 'two')),
      'the step for "a" takes "two", which is neither',
    ],
    [ensemble(step('a', 'in', 'out'), step('b', 'in', 'out')), '"out" has more than one source'],
    [ensemble(step('m', 'in', 'out')), 'cannot be one of its own steps'],
  ])('refuses %s', (text, message) => {
    expect(() => read(text)).toThrow(message);
  });

  test('as JSON it reads the same, with names in either case and integers in quotes', () => {
    const json = {
      maxBatchSize: 8,
      input: [{ name: 'x', data_type: 'TYPE_FP32', dims: ['1'] }],
      optimization: { graph: {} },
    };
    const text = `max_batch_size: 8 ${tensor('input', 'x')} optimization { graph {} }`;
    expect(readTritonConfigJson(JSON.stringify(json), origin)).toEqual(read(text));
  });

  test.each([
    ['{', 'is not JSON'],
    ['{"batch":1}', 'has no field "batch"'],
    ['{"max_batch_size":1.5}', 'max_batch_size must be a number of type int32, but is 1.5'],
    ['{"input":[{"data_type":"FP32"}]}', 'input[0].data_type must be one of TYPE_INVALID'],
    ['{"input":{}}', 'input must be a list, but is an object'],
  ])('as JSON it refuses %s', (json, message) => {
    expect(() => readTritonConfigJson(json, origin)).toThrow(message);
  });
});

describeShared("Triton's own config files", () => {
  const file = (...parts) => readFileSync(testdata('triton', ...parts));
  const readShared = (group, name, prefix = '') =>
    readTritonConfig(prefix + file(group, name, 'config.pbtxt'), { name, source: name });

  const OUTCOMES = {
    default_model_filename: { load: { filename: 'model.pt' }, device: 'cpu' },
    no_batching_variable_dims: 'backend "identity" is not supported',
    optional_inputs_dynamic_batching: 'backend "identity" is not supported',
    version_policy_parameters: 'backend "identity" is not supported',
    warmup_decoupled: 'model_transaction_policy.decoupled is not supported',
    warmup_failing_infer: { load: { filename: 'model.py', runCode: true } },
    ensemble_label_override: {
      triton: { steps: [{ model: 'wrong_label_int32_float32_float32', version: 1 }] },
    },
    ensemble_mix_platform: { triton: { steps: { length: 5 } }, outputs: ['OUTPUT0', 'OUTPUT1'] },
    ensemble_optional_inputs: { triton: { message: { input: [{ optional: true }, { optional: true }] } } },
    reshape: { load: { declared: { inputs: [{ shape: [-1] }, { shape: [-1, 4, 1, 2] }] } } },
  };

  test('each parses, and is then accepted or refused for its backend', () => {
    expect(readdirSync(testdata('triton/configs')).sort()).toEqual(Object.keys(OUTCOMES).sort());
    for (const [name, outcome] of Object.entries(OUTCOMES)) {
      expect(
        parseTextFormat(configType(), file('configs', name, 'config.pbtxt'), name).input,
      ).not.toHaveLength(0);
      if (typeof outcome === 'string') expect(() => readShared('configs', name)).toThrow(outcome);
      else expect(readShared('configs', name)).toMatchObject(outcome);
    }
  });

  test.each(['missing_datatype', 'negative_max_batch_size', 'reshape_elementcount0', 'zerodims_input0'])(
    "%s is refused in Triton's words",
    (name) => {
      // Triton tests these with auto-complete off, which is how a GraphDef's config is always read.
      const expected = String(file('invalid-configs', name, 'expected')).trim();
      expect(() => readShared('invalid-configs', name, 'platform: "tensorflow_graphdef"\n')).toThrow(
        expected,
      );
    },
  );
});
