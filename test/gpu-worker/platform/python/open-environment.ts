/** A process of its own that opens an environment, for tests to kill or to race. It prints the interpreter's path. */
import { createLogger } from '../../../../gpu-worker/platform/log.ts';
import { openEnvironment } from '../../../../gpu-worker/platform/python/environment.ts';

const [directory, ...requirements] = process.argv.slice(2);
const log = createLogger({ format: 'text', level: 'info' });
const { python } = await openEnvironment({ requirements }, { directory, device: 'cpu', log });
process.stdout.write(python);
