/** The process that holds ONNX models. Arguments: the runtime's folder, then `cpu` or `cuda`. */
import { createRequire } from 'node:module';
import { join } from 'node:path';
import { answerRequests } from '../host/answer-requests.ts';
import { loadSession, type OnnxRuntime } from './session.ts';

// Where Node has this type, the runtime's JavaScript wraps half precision in it, which its binding cannot read.
Reflect.deleteProperty(globalThis, 'Float16Array');

const [folder = '', provider] = process.argv.slice(2);
const runtime: OnnxRuntime = createRequire(join(folder, 'index.js'))('onnxruntime-node');

answerRequests((source) => loadSession(runtime, source, provider === 'cuda'));
