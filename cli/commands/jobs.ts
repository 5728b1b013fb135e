import { type Command, InvalidArgumentError, Option } from 'commander';
import { JOB_STATES, type JobRecord } from '../../contracts/jobs/record.ts';
import { type JobQuery, JobStore } from '../../contracts/jobs/store.ts';
import { type DeploymentOptions, deploymentOptions, findDeployment } from '../deployment.ts';
import { describeJob, describeJobs, followJob, OUTPUT_HELP, openOutput } from '../jobs.ts';
import { printJson, tell } from '../terminal/output.ts';

interface Options extends DeploymentOptions {
  readonly json?: boolean;
}

type JobAction = (store: JobStore, id: string) => Promise<JobRecord>;

export function define(command: Command): void {
  command.description('List, show, cancel, retry or wait for batch jobs. With no command, it lists them.');
  const subcommand = (name: string, description: string, isDefault = false): Command =>
    deploymentOptions(command.command(name, { isDefault }).description(description));
  const aboutOneJob = (name: string, description: string, act: JobAction): Command =>
    subcommand(`${name} <id>`, description)
      .option('--json', "print the job's record")
      .action(async (id: string, options: Options) => {
        const store = await openStore(options);
        const job = await act(store, id);
        if (options.json) printJson(job);
        else process.stdout.write(describeJob(job, store.bucket.name));
      });

  subcommand('list', 'list jobs, newest first', true)
    .option('--model <name>', "only this model's")
    .addOption(new Option('--state <state>', 'only those in this state').choices(JOB_STATES))
    .option('--limit <count>', 'the most to list', parseLimit, 20)
    .option('--json', "print the jobs' records")
    .action(list);
  aboutOneJob('show', 'show one job', async (store, id) => (await store.find(id)).record);
  aboutOneJob('cancel', 'stop a running job', (store, id) => store.cancel(id));
  aboutOneJob('retry', 'run a failed or cancelled job again, from its start', (store, id) => store.retry(id));
  subcommand('wait <id>', 'show progress until a job ends, then fetch its results')
    .option('-o, --output <path>', OUTPUT_HELP)
    .action(async (id: string, options: Options & { readonly output?: string }) => {
      const store = await openStore(options);
      const output = await openOutput(options.output, store.bucket);
      await followJob(store, (await store.find(id)).record, output);
    });
}

async function list(options: Options & JobQuery): Promise<void> {
  const store = await openStore(options);
  const jobs: JobRecord[] = [];
  let after: string | undefined;
  do {
    const page = await store.list({ ...options, limit: options.limit - jobs.length, after });
    jobs.push(...page.jobs);
    for (const { id, reason } of page.unreadable ?? []) tell(`Job ${id} is left out. ${reason}`);
    after = page.next;
  } while (after !== undefined && jobs.length < options.limit);

  if (options.json) printJson({ jobs });
  else if (jobs.length > 0) process.stdout.write(describeJobs(jobs));
  else process.stderr.write('No jobs. A file that was dropped is listed once a worker has seen it.\n');
}

async function openStore(options: DeploymentOptions): Promise<JobStore> {
  return new JobStore((await findDeployment(options)).bucket());
}

function parseLimit(text: string): number {
  if (/^[1-9]\d*$/.test(text)) return Number(text);
  throw new InvalidArgumentError('It must be a whole number from 1.');
}
