import { libtensorflowPath } from './libtensorflow.ts';
import { onnxRuntimeFolder } from './onnx-runtime.ts';
import { textOpsFolder } from './tensorflow-text.ts';
import { tfjsBindingPath, tfjsFolder } from './tfjs.ts';
import { tokenizersAddonPath } from './tokenizers.ts';

/** By name, what fetches each runtime unless it is there already, and gives its path. */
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
