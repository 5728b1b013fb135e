import { type Command, Option } from 'commander';
import { JobStore } from '../../contracts/jobs-store.ts';
import { type DeploymentOptions, deploymentOptions, findDeployment } from '../deployment.ts';
import { followJob, OUTPUT_HELP } from '../jobs/follow.ts';
import { type Submission, submitJob } from '../jobs/submit.ts';
import { modelChoiceOptions } from '../model-choice.ts';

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
    .option('--wait', 'show progress until the job ends, then fetch the results')
    .addOption(new Option('-o, --output <path>', `${OUTPUT_HELP}; implies --wait`).implies({ wait: true }));
  modelChoiceOptions(command);
  deploymentOptions(command);
  command.action(async (options: BatchOptions) => {
    const store = new JobStore((await findDeployment(options)).bucket());
    const job = await submitJob(store, options);
    if (options.wait) return followJob(store, job, options.output);
    process.stdout.write(`${job.id}\n`);
    process.stderr.write(`Follow it, and fetch its results: tensorlane jobs wait ${job.id}\n`);
  });
}
