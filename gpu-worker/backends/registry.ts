import { archiveBackend } from './archive/archive-backend.ts';
import type { Backend } from './backend.ts';
import { onnxBackend } from './onnx/onnx-backend.ts';
import { REFUSED_FORMATS } from './refused-formats.ts';
import { graphDefBackend, savedModelBackend } from './tensorflow/tensorflow-backend.ts';
import { kerasBackend, tfjsBackend } from './tfjs/tfjs-backend.ts';

const RUNNABLE = [savedModelBackend, onnxBackend, kerasBackend, tfjsBackend, graphDefBackend];

/** Where a folder holds a model in several formats, the first of these that detects one wins. */
export const BACKENDS: readonly Backend[] = [
  ...RUNNABLE,
  archiveBackend([...RUNNABLE, ...REFUSED_FORMATS]),
  ...REFUSED_FORMATS,
];
