/** The process that holds ONNX models. Arguments: the runtime's library, then `cpu` or `cuda`. */
import { answerRequests } from '../host/answer-requests.ts';
import { openRuntime } from './c-api.ts';
import { loadSession } from './session.ts';

const [library = '', provider] = process.argv.slice(2);
const runtime = openRuntime(library);

answerRequests((source) => loadSession(runtime, source, provider === 'cuda'));
