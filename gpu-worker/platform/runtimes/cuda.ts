/** Whether runtimes use their CUDA builds, and which of NVIDIA's files those need. */
import { quote, TensorlaneError } from '../../../contracts/errors.ts';
import { hasNvidiaDriver } from '../gpu/driver.ts';
import { isInstalled, PLATFORM } from './install.ts';

/**
 * Whether to use a runtime's CUDA build, whose folder is called `cudaBuild`. `TENSORLANE_CUDA` decides.
 * Unset, it is used where there is an NVIDIA driver, or where it is already there, since it runs on a CPU too.
 */
export function usesCuda(cudaBuild: string): boolean {
  const setting = process.env.TENSORLANE_CUDA ?? '';
  if (setting === '') return (PLATFORM === 'linux-x64' && hasNvidiaDriver()) || isInstalled(cudaBuild);
  if (setting !== '0' && setting !== '1') {
    throw new TensorlaneError('invalid', `TENSORLANE_CUDA is ${quote(setting)}, but must be 1, 0 or unset.`);
  }
  if (setting === '1' && PLATFORM !== 'linux-x64') {
    throw new TensorlaneError('unsupported', `The CUDA builds are for linux-x64, and this is ${PLATFORM}.`);
  }
  return setting === '1';
}

/** What NVIDIA's wheels hold that is used at run time: shared libraries, XLA's compiler, and licences. */
export const CUDA_FILES: RegExp =
  /^nvidia\/(?!.*(\.alt\.|Mg\.so)).*(\.so[.\d]*|\/ptxas|\/libdevice\.10\.bc)$|^nvidia.*\.dist-info\/.*License\.txt$/;
