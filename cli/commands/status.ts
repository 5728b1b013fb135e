import type { Command } from 'commander';
import { type DeploymentOptions, deploymentOptions } from '../deployment.ts';
import { chooseChecks } from '../status/checks.ts';
import { printFindings, runChecks } from '../status/findings.ts';

export function define(command: Command): void {
  deploymentOptions(command)
    .description(
      'Show what is running, and why not. Before a deploy, check what it needs. Exits with 1 on a problem.',
    )
    .option('--json', 'print the findings as JSON')
    .action(run);
}

async function run(options: DeploymentOptions & { readonly json?: boolean }): Promise<void> {
  printFindings(await runChecks(await chooseChecks(options)), options.json);
}
