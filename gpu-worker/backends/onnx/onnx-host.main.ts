/** The process that holds ONNX models. Arguments: the runtime's library, then `cpu` or `gpu`. */
import { answerRequests } from '../host/answer-requests.ts';
import { openRuntime } from './c-api.ts';
import { hostedOnnx } from './resident.ts';

const [library = '', device] = process.argv.slice(2);

answerRequests(hostedOnnx(openRuntime(library), device === 'gpu'));
