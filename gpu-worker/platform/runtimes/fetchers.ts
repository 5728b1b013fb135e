import { libtensorflowPath, textOpsFolder } from './libtensorflow.ts';
import { onnxRuntimeFolder } from './onnx-runtime.ts';
import { tfjsBindingPath, tfjsFolder } from './tfjs.ts';
import { tokenizersAddonPath } from './tokenizers.ts';

/** For each runtime's name, the function that gives its path, and first fetches it if it is missing. */
export const FETCHERS: Readonly<Record<string, () => Promise<string>>> = {
  tensorflow: libtensorflowPath,
  'tensorflow-text': textOpsFolder,
  onnx: onnxRuntimeFolder,
  tfjs: tfjsWithBinding,
  tokenizers: tokenizersAddonPath,
};

async function tfjsWithBinding(): Promise<string> {
  await tfjsBindingPath();
  return tfjsFolder();
}
