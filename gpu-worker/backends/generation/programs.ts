/** The programs that engines are, or need, fetched from conda-forge on first use and kept beside the Python environments. */
import { TensorlaneError } from '../../../contracts/errors.ts';
import type { Logger } from '../../platform/log.ts';
import { type Held, hold } from '../../platform/python/cache.ts';
import { progressOn, step } from '../../platform/python/progress.ts';
import { ToolFailure, withTools } from '../../platform/python/tools.ts';
import { PLATFORM } from '../../platform/runtimes/install.ts';

export interface CondaProgram {
  /** Its folder in the cache. It must change when `specs` do. */
  readonly name: string;
  readonly specs: readonly string[];
  /** The version of CUDA that it is built for. */
  readonly cuda?: string;
  /** What the user can do where it cannot be fetched. */
  readonly remedy: string;
}

/** One that is cached opens with no process started and no use of the network. */
export function holdProgram({ name, specs, cuda, remedy }: CondaProgram, log: Logger): Promise<Held> {
  const progress = progressOn(log);
  const fetch = (folder: string): Promise<unknown> =>
    withTools(progress, ({ micromamba, channel }) =>
      step(progress, `Fetching ${name} from conda-forge (first use only)`, () =>
        micromamba(
          ['create', '--yes', '--prefix', folder, '--override-channels', '--channel', channel, ...specs],
          cuda,
        ),
      ),
    );
  async function fill(folder: string): Promise<void> {
    try {
      await fetch(folder);
    } catch (cause) {
      if (!(cause instanceof ToolFailure)) throw cause;
      throw new TensorlaneError('unavailable', `Cannot fetch ${name}: ${cause.message} ${remedy}`, { cause });
    }
  }
  return hold(`${name}-${PLATFORM}`, fill, { progress, guarded: 'bin' });
}
