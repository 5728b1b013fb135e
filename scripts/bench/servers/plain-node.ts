/**
 * Usage: plain-node.ts PORT SAVED_MODEL FEED FETCH
 *
 * The server that one would write first: `JSON.parse`, then one synchronous
 * run for each request, on the worker's own libtensorflow, at the thread settings that suit single rows best.
 */
import { createServer } from 'node:http';
import koffi from 'koffi';
import { libtensorflowPath } from '../../../gpu-worker/platform/runtimes/libtensorflow.ts';

const [port, folder, feedName, fetchName] = process.argv.slice(2);
const library = koffi.load(await libtensorflowPath());
const newStatus = library.func('void *TF_NewStatus()');
const newOptions = library.func('void *TF_NewSessionOptions()');
const setConfig = library.func('void TF_SetConfig(void *, void *, size_t, void *)');
const newGraph = library.func('void *TF_NewGraph()');
const loadSavedModel = library.func(
  'void *TF_LoadSessionFromSavedModel(void *, void *, const char *, const char **, int, void *, void *, void *)',
);
const findOperation = library.func('void *TF_GraphOperationByName(void *, const char *)');
const allocateTensor = library.func('void *TF_AllocateTensor(int, void *, int, size_t)');
const tensorData = library.func('void *TF_TensorData(void *)');
const deleteTensor = library.func('void TF_DeleteTensor(void *)');
const copyMemory = library.func('void memcpy(void *, void *, size_t)');
const runSession = library.func(
  'void TF_SessionRun(void *, void *, void *, void *, int, void *, void *, int, void *, int, void *, void *)',
);

// A ConfigProto with intra_op_parallelism_threads = 1 and inter_op_parallelism_threads = -1.
const CONFIG = Buffer.from('100128ffffffffffffffffff01', 'hex');
const FLOAT32 = 1;

const [status, options, graph] = [newStatus(), newOptions(), newGraph()];
setConfig(options, CONFIG, CONFIG.length, status);
const session = loadSavedModel(options, null, folder, ['serve'], 1, graph, null, status);
const [feed, fetch] = [feedName, fetchName].map((name = '') => {
  const [node, index] = name.split(':');
  return BigUint64Array.of(findOperation(graph, node), BigInt(index ?? 0));
});

function predict(instances: number[][][][]): number[] {
  const pixels = new Float32Array(instances.flat(3));
  const input = allocateTensor(FLOAT32, BigInt64Array.of(1n, 28n, 28n, 1n), 4, pixels.byteLength);
  copyMemory(tensorData(input), pixels, pixels.byteLength);
  const output = new BigUint64Array(1);
  runSession(session, null, feed, BigUint64Array.of(input), 1, fetch, output, 1, null, 0, null, status);
  const scores = new Float32Array(10);
  copyMemory(scores, tensorData(output[0]), scores.byteLength);
  deleteTensor(output[0]);
  deleteTensor(input);
  return [...scores];
}

createServer((request, response) => {
  const chunks: Buffer[] = [];
  request.on('data', (chunk: Buffer) => chunks.push(chunk));
  request.on('end', () => {
    if (request.method !== 'POST') return response.end();
    const { instances } = JSON.parse(Buffer.concat(chunks).toString());
    response.end(JSON.stringify({ predictions: [predict(instances)] }));
  });
}).listen(Number(port), '127.0.0.1');
