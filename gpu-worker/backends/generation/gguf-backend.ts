/** Recognizes a GGUF model, in one file or in parts. Its engine is imported only when one is loaded. */
import { basename } from 'node:path';
import { invalid, quoteAll } from '../../../contracts/errors.ts';
import type { Backend } from '../backend.ts';
import { fileBackend } from '../file-backend.ts';
import { refuseStandIn } from '../model-files.ts';
import { ENGINE_BYTES } from './fit.ts';

/** `llama-gguf-split` names the parts of a large model so. */
const PART = /-(\d{5})-of-(\d{5})(?=\.gguf$)/i;

/** The paths of all the parts of the model whose first part, or only file, is `path`. */
function partsOf(path: string): string[] {
  const [, , total] = PART.exec(path) ?? [];
  if (total === undefined) return [path];
  const numbers = Array.from({ length: Number(total) }, (_, index) => String(index + 1).padStart(5, '0'));
  return numbers.map((number) => path.replace(PART, `-${number}-of-${total}`));
}

const ggufFile = fileBackend({
  name: 'gguf',
  usualName: 'model.gguf',
  // Of a model in parts, only the first matches. An `mmproj` file is a vision model's encoder.
  pattern: /^(?!mmproj|.*-(?!00001)\d{5}-of-\d{5}\.gguf$).*\.gguf$/i,
  settings: ['threads'],
  async load(file, options) {
    const parts = partsOf(file);
    const missing: string[] = [];
    for (const part of parts) {
      await refuseStandIn(part).catch((error) => {
        if (error.code !== 'ENOENT') throw error;
        missing.push(basename(part));
      });
    }
    if (missing.length > 0)
      throw invalid(
        `The model is in ${parts.length} parts, and lacks ${quoteAll(missing, 5)}. Name the folder that holds them all.`,
      );
    return (await import('./llama-server.ts')).loadGguf(parts, options);
  },
});

export const ggufBackend: Backend = {
  ...ggufFile,
  detect(listing, options) {
    const candidate = ggufFile.detect(listing, options);
    if (candidate === undefined) return undefined;
    const parts = listing.filter(({ path }) => partsOf(candidate.path).includes(path));
    const bytes = parts.reduce((sum, { sizeBytes }) => sum + sizeBytes, 0);
    const memory = { hostBytes: bytes + ENGINE_BYTES.llamaOnCpu, gpuBytes: bytes + ENGINE_BYTES.llamaOnGpu };
    // A repository's other weights are not fetched. A template of the owner's own may lie beside the model.
    const beside = candidate.files.filter(({ path }) => !/\.(gguf|safetensors)$/i.test(path));
    return parts.length === 0 ? candidate : { ...candidate, files: [...parts, ...beside], memory };
  },
};
