import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, expect } from '@jest/globals';
import { loadModel } from '../../gpu-worker/backends/load-model.ts';
import { NO_METRICS } from '../../gpu-worker/platform/metrics.ts';
import { chooseSignature } from '../../gpu-worker/servable/call.ts';
import { loadServable } from '../../gpu-worker/servable/load-servable.ts';
import { ARRAY_TYPES } from '../../gpu-worker/tensor/dtype.ts';

const opened = [];
afterAll(() => Promise.all(opened.map((servable) => servable.close())));

/** A logger that keeps its messages in `lines`. */
export function recordingLog() {
  const lines = [];
  const keep = (message) => lines.push(message);
  return { lines, debug: keep, info: keep, warn: keep, error: keep };
}

/** Loads a model as the server does, trial run included, until the test file ends. */
export async function openServable(directory, options = {}) {
  const log = recordingLog();
  const model = await loadModel(directory, { log, ...options });
  const servable = await loadServable(model, {
    name: 'm',
    version: 1,
    directory,
    config: {},
    read: async () => undefined,
    log,
    metrics: NO_METRICS,
  });
  opened.push(servable);

  /** Runs on nested lists or tensors, and gives nested lists. */
  async function call(values, signatureName) {
    const signature = chooseSignature(servable, signatureName);
    const inputs = signature.inputs.map(({ name, dtype }) => [
      name,
      values[name].dtype ? values[name] : toTensor(dtype, values[name]),
    ]);
    const outputs = await servable.infer({ signature, inputs: new Map(inputs) });
    return Object.fromEntries([...outputs].map(([name, tensor]) => [name, toLists(tensor)]));
  }
  return Object.assign(servable, { log: log.lines, call });
}

export function toTensor(dtype, lists) {
  const shape = [];
  for (let level = lists; Array.isArray(level); level = level[0]) shape.push(level.length);
  const values = [lists].flat(Number.POSITIVE_INFINITY);
  if (dtype === 'string') return { dtype, shape, data: values.map((value) => Buffer.from(value)) };
  return { dtype, shape, data: ARRAY_TYPES[dtype].from(values, dtype.endsWith('int64') ? BigInt : Number) };
}

export function toLists({ dtype, shape, data }) {
  const values = Array.from(data, (value) =>
    dtype === 'string' ? Buffer.from(value).toString() : value,
  ).values();
  const take = (axis) =>
    axis === shape.length ? values.next().value : Array.from({ length: shape[axis] }, () => take(axis + 1));
  return take(0);
}

/** The `inputs` and `outputs` that a fixture script recorded from Python's own runtime. */
export function recorded(folder, name) {
  return JSON.parse(readFileSync(join(folder, `${name}.json`), 'utf8'));
}

/** Like `toEqual`, with each number within 1e-4. */
export function expectClose(actual, expected) {
  const loosen = (value) => {
    // `closeTo` allows half of the given power of ten.
    if (typeof value === 'number') return expect.closeTo(value, -Math.log10(2e-4));
    if (typeof value !== 'object') return value;
    return Array.isArray(value)
      ? value.map(loosen)
      : Object.fromEntries(Object.entries(value).map(([key, item]) => [key, loosen(item)]));
  };
  expect(actual).toEqual(loosen(expected));
}

/** Matches the error that a promise rejects with. */
export function failure(kind, message) {
  return {
    kind,
    message: typeof message === 'string' ? expect.stringContaining(message) : expect.stringMatching(message),
  };
}
