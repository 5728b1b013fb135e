/** Other projects' test models, with the answers that those projects expect of them. */
import { readdirSync, readFileSync } from 'node:fs';
import { expect, test } from '@jest/globals';
import protobuf from 'protobufjs';
import { encodeExample } from '../../../gpu-worker/tensor/proto/example.ts';
import { fromBytes } from '../../../gpu-worker/tensor/tensor.ts';
import { bestClass, readTestImages } from '../../../scripts/fashion-mnist.ts';
import { expectClose, failure, openServable, toLists, toTensor } from '../../support/loaded-models.ts';
import { describeShared, testdata } from '../../support/shared.ts';

const open = (path) => openServable(testdata(path));
const examples = (...all) => ({
  dtype: 'string',
  shape: [all.length],
  data: all.map((each) => encodeExample(new Map(Object.entries(each)))),
});
const halfPlusTwo = (variant) => `tf-serving/saved_model_half_plus_two_${variant}/00000123`;
const row = (value) => [Array.from({ length: 16 }, (_, index) => value(index))];

function onnxTensor(path) {
  const schema =
    'message Tensor { repeated int64 dims = 1; optional int32 type = 2; repeated bytes strings = 6; optional bytes raw = 9; }';
  const { dims, type, strings, raw } = protobuf
    .parse(schema)
    .root.lookupType('Tensor')
    .decode(readFileSync(path));
  const shape = dims.map(Number);
  return type === 8
    ? { dtype: 'string', shape, data: strings }
    : fromBytes({ 1: 'float32', 7: 'int64' }[type], shape, raw);
}

describeShared("TensorFlow Serving's and TFX's models", () => {
  test.each([
    '2_versions',
    'cpu',
    'cpu_with_saved_model_config',
    'cpu_with_empty_saved_model_config',
    'gpu',
    'gpu_trt',
    'mkl',
    'mlmd',
    'tf2_cpu',
  ])('half_plus_two_%s', async (variant) => {
    const { call } = await open(halfPlusTwo(variant));
    expect(await call({ x: [2, 3, 4] })).toEqual({ y: [3, 3.5, 4] });
    const inputs = examples({ x: toTensor('float32', [2]) });
    expect(await call({ inputs }, 'regress_x_to_y')).toEqual({ outputs: [[3]] });
    expect(await call({ inputs }, 'classify_x_to_y')).toEqual({ scores: [[3]] });
    if (variant === 'mkl') return;
    expect(await call({ inputs }, 'regress_x_to_y2')).toEqual({ outputs: [[4]] });
    expect(await call({ inputs: [2] }, 'regress_x2_to_y3')).toEqual({ outputs: [4] });
  });

  test('the counter starts at 0, untouched by the load', async () => {
    const { call } = await open('tf-serving/saved_model_counter/00000123');
    const steps = [
      ['get_counter'],
      ['incr_counter'],
      ['incr_counter_by', { delta: 5 }],
      ['get_counter'],
      ['reset_counter'],
    ];
    const counts = [];
    for (const [signature, inputs] of steps) counts.push((await call(inputs, signature)).output);
    expect(counts).toEqual([0, 1, 6, 6, 0]);
  });

  test('chicago-taxi gives the probabilities that TensorFlow in Python gives', async () => {
    const { call } = await open('tfx/chicago-taxi/1646034756');
    const inputs = examples(
      {},
      { trip_miles: toTensor('float32', [12.5]), payment_type: toTensor('string', ['Credit Card']) },
    );
    // biome-ignore format: a table
    const scores = [[0.78983444, 0.21016556], [0.70999849, 0.29000154]];
    expectClose(await call({ inputs }), { classes: Array(2).fill(['0', '1']), scores });
  });

  test('fashion-mnist-model gets 8,808 of the 10,000 test images right', async () => {
    const { call } = await open('fashion-mnist-model/1');
    const images = readTestImages();
    const scores = [];
    for (let start = 0; start < images.length; start += 1000) {
      const pixels = Float32Array.from(
        Buffer.concat(images.slice(start, start + 1000).map((image) => image.pixels)),
        (grey) => grey / 255,
      );
      scores.push(
        ...(await call({ input_image: { dtype: 'float32', shape: [1000, 28, 28, 1], data: pixels } }))[
          'Softmax/Softmax:0'
        ],
      );
    }
    expect(scores[0][9]).toBeCloseTo(0.873646, 5);
    expect(images.filter(({ label }, index) => bestClass(scores[index]) === label)).toHaveLength(8808);
  });
});

describeShared('models with one known answer', () => {
  const ones = [1, 1];
  const product = [0.75676155, -0.18349379];
  // biome-ignore format: a table
  test.each([
    ['tf-serving/saved_model_half_plus_two_2_versions/00000124', { x: [2] }, { y: [3] }],
    ['tf-serving/saved_model_half_plus_three/00000123', { x: [1, 2, 5] }, { y: [3.5, 4, 5.5] }],
    ['tf-serving/matrix_half_plus_two/1', { x: [Array(3).fill([0, 2, 4])] }, { y: [Array(3).fill([2, 3, 4])] }],
    ['tfjs/graph_matmul', { Placeholder: [ones, ones] }, { MatMul: [product, product] }],
    ['tfjs/graph_matmul/model_new.json', { Placeholder: [ones, ones] }, { MatMul: [product, product] }],
    ['tfjs/graph_fused_dense', { dense_dense1_input: [[0], [2]] }, { Identity: [[-0.84924173], [3.05350495]] }],
    ['tfjs/layers_embedding_gru', { embedding_Embedding2_input: [[86, 11, 62, 40, 36, 75, 82, 94, 67, 75]] }, { gru_GRU1: [[-0.00357894, 0.0028922, -0.00295798, 0.00955402]] }],
    ['tfjs/saved_models/times_three_float/1', { x: [1, 2, 3] }, { output_0: [3, 6, 9] }],
    ['tfjs/saved_models/module_with_multiple_signatures/1', { x: [1, 2, 3] }, { output_0: [3, 6, 9] }],
    ['tfjs/saved_models/int64_multiply/1', { x: [3, 4] }, { output_0: [18n, 24n] }],
    ['tfjs/saved_models/uint8_multiply/1', { x: [3] }, { output_0: [18] }],
    ['tfjs/saved_models/model_multi_output/1', { x: [1, 2, 3], y: [1, 2, 3] }, { output_0: [2, 4, 6], output_1: [1, 2, 3] }],
    ['triton/repository-tensorflow/simple_identity/1', { INPUT0: [['a', '犬']] }, { OUTPUT0: [['a', '犬']] }],
  ])('%s', async (path, inputs, outputs) => {
    expectClose(await (await open(path)).call(inputs), outputs);
  });

  test('the second signature of module_with_multiple_signatures', async () => {
    const { call } = await open('tfjs/saved_models/module_with_multiple_signatures/1');
    expect(await call({ x: [1, 2, 3] }, 'timestwo')).toEqual({ output_0: [2, 4, 6] });
  });

  test('the Keras emotion classifier gives what Keras in Python gives', async () => {
    const data = Float32Array.from({ length: 64 * 64 }, (_, index) => Math.sin(index / 9));
    const { call } = await open('keras');
    expectClose(await call({ input_1: { dtype: 'float32', shape: [1, 64, 64, 1], data } }), {
      predictions: [[0.26118165, 0, 0.00122592, 0.14828938, 0.19010033, 0.00139795, 0.39780483]],
    });
  });
});

describeShared("Triton's sum-and-difference models", () => {
  test.each([
    ...['tensorflow', 'onnx'].flatMap((runtime) =>
      ['simple', 'simple_int8', 'simple_string'].map((name) => `repository-${runtime}/${name}`),
    ),
    'autocomplete-onnx/no_config',
    'autocomplete-onnx/no_config_no_batch',
    ...'cpu_instance empty_config hint_for_no_batch_1 incomplete_input incomplete_output max_batch_size_set no_config'
      .split(' ')
      .map((name) => `autocomplete-savedmodel/${name}`),
  ])('%s', async (name) => {
    const cast = name.endsWith('string') ? String : Number;
    const tensor = (value) =>
      row((index) => cast(value(index))).flat(name.endsWith('onnx/no_config_no_batch') ? 1 : 0);
    const { call } = await open(`triton/${name}/1`);
    expect(await call({ INPUT0: tensor((index) => index), INPUT1: tensor(() => 3) })).toEqual({
      OUTPUT0: tensor((index) => index + 3),
      OUTPUT1: tensor((index) => index - 3),
    });
  });
});

describeShared("ONNX's test models", () => {
  test.each([
    'Conv2d',
    'Embedding',
    'Softmax',
    'operator_chunk',
    'single_relu_model',
    'strnorm_model_monday_casesensintive_lower',
  ])('test_%s', async (name) => {
    const { call, signatures } = await open(`onnx/test_${name}`);
    const { inputs, outputs } = signatures.get('serving_default');
    const stored = (side, specs, convert) =>
      Object.fromEntries(
        specs.map((spec, index) => [
          spec.name,
          convert(onnxTensor(testdata(`onnx/test_${name}/test_data_set_0/${side}_${index}.pb`))),
        ]),
      );
    expect(readdirSync(testdata(`onnx/test_${name}/test_data_set_0`))).toHaveLength(
      inputs.length + outputs.length,
    );
    expectClose(await call(stored('input', inputs, (tensor) => tensor)), stored('output', outputs, toLists));
  });

  test.each(['light_resnet50', 'light_squeezenet'])('%s', async (name) => {
    const { call, signatures } = await open(`onnx/${name}`);
    const [{ name: input, shape }] = signatures.get('serving_default').inputs;
    const data = new Float32Array(3 * 224 * 224).map((_, index, { length }) => index / length);
    const expected = toLists(onnxTensor(testdata('onnx', name, 'output_0.pb')));
    expectClose(Object.values(await call({ [input]: { dtype: 'float32', shape, data } })), [expected]);
  });
});

describeShared('models that cannot run', () => {
  test.each([
    [halfPlusTwo('tflite'), 'unsupported', 'TensorFlow Lite'],
    [halfPlusTwo('tflite_with_sigdef'), 'unsupported', 'TensorFlow Lite'],
    ['tf-serving/parse_example_tflite/00000123', 'unsupported', 'TensorFlow Lite'],
    ['tf-serving/session_bundle_half_plus_two/00000123', 'unsupported', 'session bundle'],
    ['tf-serving/bad_half_plus_two/00000123', 'unsupported', 'session bundle'],
    ['face-models/face-emotion/1', 'precondition', 'lacks "variables/variables.data-00000-of-00001"'],
    ['onnx/test_Linear', 'invalid', 'Opsets before 7'],
    ['onnx/test_operator_addmm', 'invalid', 'Opsets before 7'],
  ])('%s is refused with the reason', async (path, kind, reason) => {
    await expect(open(path)).rejects.toMatchObject(failure(kind, reason));
  });
});
