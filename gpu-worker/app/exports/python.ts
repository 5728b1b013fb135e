/** What `importPythonEnvironments` in `gpu-worker/index.ts` gives the command line. */
export { hasGpu } from '../../platform/gpu/driver.ts';
export { localPlatform } from '../../platform/python/lock.ts';
export { hasEnvironment, lockVersion, publishEnvironment } from '../../platform/python/publish.ts';
export { hasCuda } from '../../platform/python/resolve.ts';
