import { fractionDone, type JobList, type JobRecord, statusOf } from '../../../../contracts/jobs.ts';
import { getJson, pause } from './api.ts';
import { blank, fill, h, meter } from './dom.ts';

const REFRESH_MS = 3000;

/** Keeps `target` showing the newest batch jobs, until `signal` ends it. */
export async function showJobs(target: HTMLElement, signal: AbortSignal): Promise<void> {
  const list = h('div', 'card');
  for (; ; await pause(REFRESH_MS, signal)) {
    if (list.isConnected && document.hidden) continue;
    const { jobs, next } = await getJson<JobList>('/v1/jobs', signal);
    const none = blank(
      'jobs',
      'No batch jobs yet',
      'Copy a file to ',
      h('code', '', 'batch/in/<model>/'),
      ' in the bucket, or run ',
      h('code', '', 'tensorlane batch'),
      '.',
    );
    const older = next !== undefined && h('li', 'hint', 'Older jobs are listed by: tensorlane jobs');
    fill(list, jobs.length > 0 ? h('ul', 'jobs', jobs.map(jobRow), older) : none);
    if (!list.isConnected) fill(target, h('div', 'title', h('h1', '', 'Batch jobs')), list);
  }
}

function jobRow(job: JobRecord): HTMLElement {
  const { name, model, modelVersion, state, reason, createdAt } = job;
  const when = new Date(createdAt).toLocaleString(undefined, { dateStyle: 'medium', timeStyle: 'short' });
  return h(
    'li',
    state,
    h(
      'div',
      '',
      h('strong', '', name),
      h(
        'span',
        'hint',
        h('bdi', '', model),
        modelVersion === undefined ? '' : ` v${modelVersion}`,
        ` · ${when}`,
      ),
    ),
    h('div', '', meter(fractionDone(job), `Progress of ${name}`), h('span', 'hint', progressOf(job))),
    h('span', 'chip', statusOf(job)),
    reason && h('p', 'hint', reason),
  );
}

function progressOf({ counts, progress }: JobRecord): string {
  if (counts === undefined) return progress ? `${progress.shardsDone} of ${progress.shards} shards` : '';
  return `${counts.succeeded.toLocaleString()} scored${counts.failed > 0 ? `, ${counts.failed.toLocaleString()} failed` : ''}`;
}
