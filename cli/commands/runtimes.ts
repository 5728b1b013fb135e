import { Argument, type Command } from 'commander';
import { importRuntimeFetchers } from '../../gpu-worker/index.ts';

const { FETCHERS } = await importRuntimeFetchers();

export function define(command: Command): void {
  command
    .description(
      'Fetch native runtimes now, where otherwise the first model to need each would, and print their paths.',
    )
    .addArgument(
      new Argument('[names...]', 'the runtimes to fetch; all by default').choices(Object.keys(FETCHERS)),
    )
    .option('--cuda', 'fetch the builds for NVIDIA GPUs, as happens anyway where there is a driver')
    .option('--no-cuda', 'fetch the builds for the CPU')
    .action(async (names: string[], { cuda }: { cuda?: boolean }): Promise<void> => {
      if (cuda !== undefined) process.env.TENSORLANE_CUDA = cuda ? '1' : '0';
      for (const [name, fetchRuntime] of Object.entries(FETCHERS)) {
        if (names.length === 0 || names.includes(name))
          process.stdout.write(`${name}\t${await fetchRuntime()}\n`);
      }
    });
}
