import { execFileSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll } from '@jest/globals';
import { packagePath } from '../../contracts/installation.ts';
import { bufferSource, streamSource } from '../../gpu-worker/datasets/byte-source.ts';
import { partitionsOf } from '../../gpu-worker/datasets/partitions.ts';
import { joinErrors, joinResults } from '../../gpu-worker/datasets/scoring/join-results.ts';
import { scoreShard } from '../../gpu-worker/datasets/scoring/score-shard.ts';
import { splitDataset } from '../../gpu-worker/datasets/split.ts';
import { createLogger } from '../../gpu-worker/platform/log.ts';
import { openModel } from '../../gpu-worker/repository/open-model.ts';
import { chooseSignature } from '../../gpu-worker/servable/call.ts';
import { fixtures, pythonProgram } from './python.ts';

const SMALL_MODELS = ['add', 'echo64', 'half', 'mean', 'rowsum', 'scale', 'stats', 'vocab'];
const folders = { small: fixtures('small-models'), batch: fixtures('batch-files') };
const opened = new Map();
afterAll(async () => {
  for (const servable of opened.values()) await (await servable).close();
});

export const modelPath = (name) => join(SMALL_MODELS.includes(name) ? folders.small : folders.batch, name);
export const dataPath = (name) => join(folders.batch, 'data', name);
export const fashionPath = (name) => join(folders.batch, 'fashion', name);

/** A fixture's name or a path, loaded once for the test file. */
export function model(name) {
  const log = createLogger({ format: 'text', level: 'silent' });
  if (!opened.has(name)) opened.set(name, openModel(name.includes('/') ? name : modelPath(name), { log }));
  return opened.get(name);
}

export async function collect(chunks) {
  const parts = [];
  for await (const chunk of chunks) parts.push(chunk);
  return Buffer.concat(parts);
}

/** Gives bytes a few at a time, as a pipe or a socket may. */
async function* inPieces(bytes, size) {
  for (let at = 0; at < bytes.length; at += size) yield bytes.subarray(at, at + size);
}

const parseLines = (bytes) =>
  bytes
    .toString()
    .split('\n')
    .filter(Boolean)
    .map((line) => JSON.parse(line));

/**
 * Does what a job does: splits, passes the plan through JSON, scores each shard alone, and joins.
 * Options: `name`, `config`, `batch`, `shardBytes`, `shardRecords`, `piped` (a chunk size), `output`, `wrap`.
 */
export async function score(modelName, content, options = {}) {
  const {
    name = 'data',
    shardBytes = 2 ** 24,
    shardRecords,
    piped,
    output,
    wrap = (given) => given,
  } = options;
  const loaded = await model(modelName);
  const servable = wrap({
    name: loaded.name,
    version: loaded.version,
    config: { ...loaded.config, batch: options.batch, ...options.config },
    signatures: loaded.signatures,
    batched: loaded.batched,
    infer: (call) => loaded.infer(call),
  });
  const signature = chooseSignature(servable);
  const file = content.read ? content : bufferSource(name, Buffer.from(content));
  const given = piped ? streamSource(name, inPieces(Buffer.from(content), piped)) : file;
  const split = await splitDataset(given, {
    servable,
    signature,
    shardBytes,
    shardRecords,
    partitions: partitionsOf(name),
  });
  const layout = JSON.parse(JSON.stringify({ ...split.layout, ...(output && { output }) }));

  const scored = [];
  for await (const { shard, spool } of split.shards) {
    const written = { results: [], errors: [] };
    const summary = await scoreShard({
      servable,
      signature,
      layout,
      shard: JSON.parse(JSON.stringify(shard)),
      source: spool ? bufferSource(name, spool) : file,
      results: (bytes) => void written.results.push(bytes),
      errors: (bytes) => void written.errors.push(bytes),
    });
    scored.push({ summary, written });
  }
  const parts = (kind) =>
    scored.map(({ summary, written }) => ({
      summary,
      read: () => inPieces(Buffer.concat(written[kind]), 1000),
    }));
  const bytes = await collect(joinResults(layout, parts('results')));
  return {
    layout,
    bytes,
    shards: scored.length,
    text: bytes.toString(),
    errors: parseLines(await collect(joinErrors(parts('errors')))),
    get lines() {
      return parseLines(bytes);
    },
    get predictions() {
      return parseLines(bytes).map((line) => line.prediction);
    },
  };
}

/** Scores one of the files that Python wrote. */
export const scoreFile = (modelName, name, options) =>
  score(modelName, readFileSync(dataPath(name)), { name, ...options });

/** What Python's libraries read in each `kind=path`. */
export function readWithPython(...requests) {
  const script = packagePath('test/python/read-batch-results.py');
  return JSON.parse(
    execFileSync(pythonProgram('tensorflow'), [script, ...requests], {
      stdio: 'pipe',
      maxBuffer: 2 ** 26,
    }).toString(),
  );
}
