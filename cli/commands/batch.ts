import { type Command, InvalidArgumentError, Option } from 'commander';
import { JobStore } from '../../contracts/jobs/store.ts';
import { type DeploymentOptions, deploymentOptions, findDeployment } from '../deployment.ts';
import { modelChoiceOptions } from '../flags/shared.ts';
import { followJob, OUTPUT_HELP, openOutput } from '../jobs/follow.ts';
import { type Submission, submitJob } from '../jobs/submit.ts';

interface BatchOptions extends DeploymentOptions, Submission {
  readonly wait?: boolean;
  readonly output?: string;
}

export function define(command: Command): void {
  command
    .description(
      'Upload a file or a folder as one batch job, and print its id. With --wait, fetch its results.',
    )
    .requiredOption('--data <path>', 'a file or a folder, on this machine or as an s3:// URL')
    .option(
      '--model-name <name>',
      "a deployed model; with --model-location, the name to file the job under (default: its folder's)",
    )
    .option('--model-location <path>', 'a model for this job alone, which never takes live calls')
    .option(
      '--name <name>',
      "the job's name, which replaces an earlier job of that name (default: the data's)",
    )
    .option(
      '--max-failed-percent <percent>',
      'fail the job if it loses more than this share of its data, in bad records and unreadable files (default: 100)',
      parsePercent,
    )
    .option('--wait', 'show progress until the job ends, then fetch the results')
    .addOption(new Option('-o, --output <path>', `${OUTPUT_HELP}; implies --wait`).implies({ wait: true }));
  modelChoiceOptions(command);
  deploymentOptions(command);
  command.action(async (options: BatchOptions) => {
    const store = new JobStore((await findDeployment(options)).bucket());
    const output = await openOutput(options.output, store.bucket, options.data);
    const job = await submitJob(store, options);
    if (options.wait) return followJob(store, job, output);
    process.stdout.write(`${job.id}\n`);
    process.stderr.write(`Follow it, and fetch its results: tensorlane jobs wait ${job.id}\n`);
  });
}

function parsePercent(text: string): number {
  const percent = /^\d*\.?\d+%?$/.test(text) ? Number.parseFloat(text) : Number.NaN;
  if (percent <= 100) return percent;
  throw new InvalidArgumentError('It must be a number from 0 to 100, such as 0.5.');
}
