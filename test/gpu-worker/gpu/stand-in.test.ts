/** The stand-in's own rules, on which the tests of the GPU path rely. */
import { execFileSync, spawn, spawnSync } from 'node:child_process';
import { once } from 'node:events';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { afterEach, beforeAll, describe, expect, test } from '@jest/globals';
import { pythonProgram } from '../../support/python.ts';
import { standInGpu } from '../../support/stand-in-gpu.ts';
import { scratchFolder, serve } from '../../support/tensorlane.ts';

const PYTHON = pythonProgram('tensorflow');

/** Each model takes images of 4 x 6 x 8, and uses settings of cuDNN or cuBLAS that plain models leave alone. */
const MAKE_MODELS = `
import os, sys, numpy as np, onnx, onnx.parser, tensorflow as tf
random = np.random.default_rng(0)
def weights(*shape, dtype='float32'): return random.normal(size=shape).astype(dtype)

def save_onnx(name, nodes, **constants):
    model = onnx.parser.parse_model(
        f'<ir_version: 9, opset_import: ["": 17]> g (float[n,4,6,8] x) => (float[] y) {{ {nodes} }}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(value, key) for key, value in constants.items())
    os.makedirs(f'{sys.argv[1]}/{name}/1')
    onnx.save(model, f'{sys.argv[1]}/{name}/1/model.onnx')

def save_tensorflow(name, function):
    signature = tf.function(function).get_concrete_function(tf.TensorSpec([None, 4, 6, 8]))
    tf.saved_model.save(tf.Module(), f'{sys.argv[1]}/{name}/1', signature)

save_onnx('grouped', 'y = Conv<group=2, pads=[1,0,2,1], strides=[2,1], dilations=[1,2]>(x, w, b)',
          w=weights(6, 2, 3, 2), b=weights(6))
save_onnx('gemm', 'f = Flatten(x) y = Gemm<transB=1, alpha=0.5, beta=2.0>(f, w, b)',
          w=weights(5, 192), b=weights(5))
save_onnx('broadcast', 'y = MatMul(w, x)', w=weights(3, 6))
save_onnx('paired', 'r = Reshape(x, shape) y = MatMul(x, r)', shape=np.array([-1, 4, 8, 6]))
save_onnx('half', 'h = Cast<to=10>(x) c = Conv(h, w) p = MatMul(c, m) y = Cast<to=1>(p)',
          w=weights(2, 4, 3, 3, dtype='float16'), m=weights(6, 5, dtype='float16'))

kernel, column = weights(3, 3, 8, 5), weights(192, 1)
save_tensorflow('channels-last', lambda x: tf.nn.conv2d(x, kernel, 1, 'SAME'))
save_tensorflow('one-column', lambda x: tf.reshape(x, [-1, 192]) @ column)
`;

describe('its arithmetic', () => {
  const gpu = standInGpu();
  let onCpu;
  let onGpu;
  beforeAll(async () => {
    const models = scratchFolder();
    execFileSync(PYTHON, ['-c', MAKE_MODELS, models], { env: process.env, stdio: 'pipe' });
    [onCpu, onGpu] = await Promise.all([serve([models]), serve([models], { env: gpu.env })]);
  });

  const noise = ([size, ...rest]) =>
    size === undefined ? Math.random() - 0.5 : Array.from({ length: size }, () => noise(rest));

  /** The largest difference from the CPU's answer, as a share of that answer's largest number. */
  async function error(model) {
    const inputs = noise([3, 4, 6, 8]);
    const [expected, actual] = await Promise.all(
      [onCpu, onGpu].map(async (server) => {
        const { json } = await server.call(`/v1/models/${model}:predict`, { inputs });
        return json.outputs.flat(Infinity);
      }),
    );
    const largest = (numbers) => Math.max(1, ...numbers.map(Math.abs));
    return Math.max(...expected.map((value, index) => Math.abs(value - actual[index]))) / largest(expected);
  }

  test.each([
    ['grouped', 'convolutionRuns', 1e-4],
    ['gemm', 'matrixProducts', 1e-4],
    ['broadcast', 'matrixProducts', 1e-4],
    ['paired', 'matrixProducts', 1e-4],
    ['half', 'convolutionRuns', 1e-2],
    ['channels-last', 'convolutionRuns', 1e-4],
    ['one-column', 'matrixProducts', 1e-4],
  ])("gives the CPU's answers for the model %s, unless told not to", async (model, figure, tolerance) => {
    const before = gpu.counts()[figure];
    expect(await error(model)).toBeLessThan(tolerance);
    expect(gpu.counts()[figure]).toBeGreaterThan(before);

    gpu.breakDown('wrong-answers');
    expect(await error(model).finally(gpu.mend)).toBeGreaterThan(0.1);
  });
});

describe('its card', () => {
  const [SUCCESS, OUT_OF_MEMORY, INSUFFICIENT_DRIVER, NO_DEVICE, ILLEGAL_ADDRESS, UNKNOWN] = [
    0, 2, 35, 100, 700, 999,
  ];
  const CONTEXT_MIB = 102;

  /** Answers each line with CUDA's status. A number allocates so many MiB, and `free` frees the latest. */
  const PROGRAM = `
import ctypes, glob, sys
cuda = ctypes.CDLL(glob.glob(sys.argv[1])[0])
memory = ctypes.c_void_p()
for line in sys.stdin:
    if line == 'free\\n': print(cuda.cudaFree(memory))
    else: print(cuda.cudaMalloc(ctypes.byref(memory), ctypes.c_size_t(int(line) << 20)))
`;
  const running = [];
  afterEach(() => Promise.all(running.splice(0).map((program) => program.kill())));

  function startProgram(env) {
    const runtime = join(env.TENSORLANE_CACHE_DIR, 'runtimes/*/nvidia/cu13/lib/libcudart.so.13');
    const child = spawn(PYTHON, ['-u', '-c', PROGRAM, runtime], { env });
    const closed = once(child, 'close');
    const answers = createInterface(child.stdout)[Symbol.asyncIterator]();
    const ask = async (line) => {
      child.stdin.write(`${line}\n`);
      return Number((await answers.next()).value);
    };
    const kill = () => {
      child.kill('SIGKILL');
      return closed;
    };
    running.push({ kill });
    return { allocate: ask, free: () => ask('free'), kill };
  }

  test('processes share its memory, and give it back when they free it or die', async () => {
    const gpu = standInGpu({ memoryMiB: 1000 });
    const [first, second] = [startProgram(gpu.env), startProgram(gpu.env)];
    expect(await first.allocate(500)).toBe(SUCCESS);
    expect(await second.allocate(500)).toBe(OUT_OF_MEMORY);
    expect(gpu.usedMiB()).toBe(500 + 2 * CONTEXT_MIB);

    await first.kill();
    expect(await second.allocate(500)).toBe(SUCCESS);
    await second.free();
    gpu.hold(800);
    expect(gpu.usedMiB()).toBe(800 + CONTEXT_MIB);
    expect(await second.allocate(500)).toBe(OUT_OF_MEMORY);
  });

  test('an illegal address ruins the contexts that exist, for good, and no later one', async () => {
    const gpu = standInGpu();
    const [earlier, later] = [startProgram(gpu.env), startProgram(gpu.env)];
    await earlier.allocate(2);
    gpu.breakDown('illegal-address');
    expect(await later.allocate(2)).toBe(SUCCESS);
    gpu.mend();
    expect(await earlier.allocate(2)).toBe(ILLEGAL_ADDRESS);
  });

  test('a lost card fails CUDA and nvidia-smi until it is mended', async () => {
    const gpu = standInGpu();
    gpu.breakDown('lost');
    expect(await startProgram(gpu.env).allocate(2)).toBe(UNKNOWN);
    expect(gpu.usedMiB).toThrow();
    gpu.mend();
    expect(await startProgram(gpu.env).allocate(2)).toBe(SUCCESS);
  });

  test('CUDA 13 refuses a driver before 580', async () => {
    const { env } = standInGpu({ driverVersion: '570.86.15' });
    expect(await startProgram(env).allocate(2)).toBe(INSUFFICIENT_DRIVER);
  });

  test('an empty CUDA_VISIBLE_DEVICES hides it from CUDA, and not from nvidia-smi', async () => {
    const env = { ...standInGpu().env, CUDA_VISIBLE_DEVICES: '' };
    expect(await startProgram(env).allocate(2)).toBe(NO_DEVICE);
    const query = ['--query-gpu=index,name,compute_cap,memory.free', '--format=csv,noheader,nounits'];
    expect(spawnSync('nvidia-smi', query, { env, encoding: 'utf8' }).stdout).toBe(
      '0, Tesla T4, 7.5, 15360\n',
    );
  });
});
