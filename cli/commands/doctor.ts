import { Argument, type Command } from 'commander';
import { importDoctor } from '../../gpu-worker/index.ts';
import { yesOrNo } from '../flags/shared.ts';
import { printFindings } from '../status/findings.ts';

const { diagnose, RUNTIME_NAMES } = await importDoctor();

interface Options {
  readonly libraries?: boolean;
  readonly json?: boolean;
}

export function define(command: Command): void {
  const help = 'the runtimes to fetch and check; by default, those already fetched';
  command
    .description(
      "Check this machine's GPU driver, each runtime's libraries, and that each computes rightly. Exits with 1 on a problem.",
    )
    .addArgument(new Argument('[runtimes...]', help).choices(RUNTIME_NAMES))
    .option('--libraries', 'check only that the CUDA builds find their libraries, which needs no GPU')
    .option('--json', 'print the findings as JSON')
    .action(run);
}

async function run(runtimes: (typeof RUNTIME_NAMES)[number][], { libraries, json }: Options): Promise<void> {
  const findings = await diagnose({
    runtimes: runtimes.length > 0 ? runtimes : undefined,
    needsGpu: yesOrNo(process.env.TENSORLANE_REQUIRE_GPU || '0'),
    librariesOnly: libraries,
  });
  printFindings(findings, json);
}
