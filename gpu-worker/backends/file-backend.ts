import { readdir, stat } from 'node:fs/promises';
import { basename, join } from 'node:path';
import { quoteAll, TensorlaneError } from '../../contracts/errors.ts';
import type { Backend } from './backend.ts';
import { refuseStandIn } from './stand-in-files.ts';

/**
 * The backend of a format that lives in a file whose name matches `pattern`. In a folder, that is the file
 * called `usualName`, or else the only one that matches.
 */
export function fileBackend(usualName: string, pattern: RegExp, load: Backend['load']): Backend {
  async function candidates(path: string): Promise<string[]> {
    const found = await stat(path).catch(() => undefined);
    if (found === undefined) return [];
    if (!found.isDirectory()) return pattern.test(basename(path)) ? [path] : [];
    const entries = await readdir(path, { withFileTypes: true });
    // Triton lets `model.onnx` be a folder, for a model whose weights are in files of their own.
    if (entries.some(({ name }) => name === usualName)) return candidates(join(path, usualName));
    return entries
      .filter((entry) => !entry.isDirectory() && !entry.name.startsWith('.') && pattern.test(entry.name))
      .map(({ name }) => join(path, name));
  }

  return {
    async find(path) {
      const files = await candidates(path);
      return files.length > 1 ? path : files[0];
    },

    async load(path, options) {
      const files = await candidates(path);
      const [file = path] = files;
      if (files.length <= 1) return refuseStandIn(file).then(() => load(file, options));
      throw new TensorlaneError(
        'invalid',
        `Any of ${quoteAll(files.map((file) => basename(file)).sort())} could be the model. Call the right one ` +
          `${usualName}, or name it with "filename" under "load" in model.yaml.`,
      );
    },
  };
}
