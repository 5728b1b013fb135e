import { messageOf, quote, quoteAll, TensorlaneError } from '../../../contracts/errors.ts';
import { textOpLibraries } from '../../platform/runtimes/tensorflow-text.ts';
import type { LoadOptions } from '../backend.ts';
import { type CApi, checked } from './c-api.ts';

/** Where ops that are not TensorFlow's own usually come from. */
const PACKAGES: readonly (readonly [RegExp, string])[] = [
  [/^Addons>/, 'tensorflow-addons'],
  [/^IO>/, 'tensorflow-io'],
  [/^TFRA>/, 'tensorflow-recommenders-addons'],
  [/^Scann>/, 'scann'],
  [/^SimpleML/, 'tensorflow-decision-forests'],
  [/^Sentencepiece(Encode|Decode|GetPieceSize)/, 'tf-sentencepiece'],
  [/^(Eager)?PyFunc/, 'tf.py_function, which only Python can run'],
];

/** Makes every op of a graph known to the runtime, or rejects with the names of all that are missing. */
export async function provideOps(api: CApi, ops: readonly string[], options: LoadOptions): Promise<void> {
  await loadLibraries(api, options.opLibraries ?? []);
  const textLibraries = await textOpLibraries(await unknownOps(api, ops));
  await loadLibraries(api, textLibraries);
  if (textLibraries.length > 0) options.log.info('Loaded the ops of tensorflow-text');

  const missing = await unknownOps(api, ops);
  if (missing.length === 0) return;
  const sources = PACKAGES.filter(([pattern]) => missing.some((op) => pattern.test(op))).map(
    ([, name]) => name,
  );
  throw new TensorlaneError(
    'unsupported',
    `The graph uses ops that TensorFlow ${api.version()} does not have: ${quoteAll(missing)}` +
      `${sources.length > 0 ? ` (from ${sources.join('; ')})` : ''}. Put the library that defines them, built ` +
      'for that version, beside the model, and name it under "load.op_libraries" in model.yaml.',
  );
}

async function loadLibraries(api: CApi, paths: readonly string[]): Promise<void> {
  for (const path of paths) {
    await checked(api, (status) => api.loadOpLibrary(path, status)).catch((cause) => {
      throw new TensorlaneError(
        'precondition',
        `Cannot load the op library ${quote(path, 300)}: ${messageOf(cause)}`,
      );
    });
  }
}

async function unknownOps(api: CApi, ops: readonly string[]): Promise<string[]> {
  const graph = api.newGraph();
  const status = api.newStatus();
  const unknown = ops.filter((op) => {
    const definition = api.newEmptyBuffer();
    api.findOpDef(graph, op, definition, status);
    api.deleteBuffer(definition);
    return api.statusCode(status) !== 0;
  });
  api.deleteStatus(status);
  await api.deleteGraph(graph);
  return unknown.sort();
}
