/**
 * Fetches the runtime that its argument names, as the image is built. Whenever its bundle changes, builders download
 * gigabytes again, so this folder takes next to nothing from the rest of the source.
 */
import { FETCHERS } from './fetchers.ts';

const fetchRuntime = FETCHERS[process.argv[2] ?? ''];
if (fetchRuntime === undefined) throw new Error(`Name one of ${Object.keys(FETCHERS).join(', ')}.`);
await fetchRuntime();
