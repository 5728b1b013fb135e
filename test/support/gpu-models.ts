import { join } from 'node:path';
import { expect } from '@jest/globals';
import { recorded } from './loaded-models.ts';
import { repositoryOf } from './models.ts';
import { fixtures } from './python.ts';
import { serve, startTensorlane } from './tensorlane.ts';

export const GPU_MODELS = fixtures('gpu-models');

/** A repository of models from `test/fixtures/gpu-models.py`. Each is `name: yaml`, or `name: [fixture, yaml]`. */
export function gpuRepository(models) {
  const entries = Object.entries(models).map(([name, model]) => {
    const [fixture, yaml] = Array.isArray(model) ? model : [name, model];
    return [name, [join(GPU_MODELS, fixture), yaml]];
  });
  return repositoryOf(Object.fromEntries(entries));
}

/** The largest difference from `expected`, as a share of its largest number. */
export function errorOf(actual, expected) {
  const [got, right] = [actual, expected].map((lists) => lists.flat(Infinity));
  expect(got).toHaveLength(right.length);
  return Math.max(...right.map((value, at) => Math.abs(value - got[at]))) / Math.max(...right.map(Math.abs));
}

/** Serves `models` on a stand-in GPU, which it must use unless `env` says otherwise. Resolves ready or not. */
export async function serveOnGpu(gpu, models, env = {}) {
  const root = gpuRepository(models);
  const command = ['serve', root, '--port', '0', '--grpc-port', '0'];
  const server = await startTensorlane(command, /(?:Ready|not ready): REST on (http:[\d./:]+)/, {
    env: { ...gpu.env, TENSORLANE_REQUIRE_GPU: '1', ...env },
  });
  return { ...server, root, ...callsTo(server.match[1], models) };
}

export async function serveOnCpu(models) {
  const server = await serve([gpuRepository(models)]);
  return { ...server, ...callsTo(server.url, models) };
}

function callsTo(url, models) {
  async function call(path, body?) {
    const response = await fetch(url + path, body && { method: 'POST', body: JSON.stringify(body) });
    const text = await response.text();
    return { status: response.status, json: text && JSON.parse(text) };
  }
  return {
    call,
    readiness: async () => (await call('/v2/health/ready')).status,

    /** Sends so many of the recorded rows, round and round from `first`. `error` is the distance from Python's answer. */
    async predict(name, rows = 3, first = 0) {
      const { x, y } = recorded(GPU_MODELS, Array.isArray(models[name]) ? models[name][0] : name);
      const pick = (all) => Array.from({ length: rows }, (_, at) => all[(first + at) % all.length]);
      const { status, json } = await call(`/v1/models/${name}:predict`, { instances: pick(x) });
      return {
        status,
        message: json.error,
        error: status === 200 ? errorOf(json.predictions, pick(y)) : NaN,
      };
    },
  };
}
