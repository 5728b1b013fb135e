import { messageOf } from '../contracts/errors.ts';
import { fractionDone, type JobList, type JobRecord, statusOf } from '../contracts/jobs/record.ts';
import { hashOf } from './address.ts';
import { getJson, keepRefreshing, SignInNeeded, Unreachable } from './api.ts';
import { blank, type Child, h, meter, notice, region } from './dom.ts';
import { jobDetails, jobPath } from './job-details.ts';

export interface JobsView {
  readonly elements: Child;
  /** Opens one job, or none. */
  select(id: string | undefined): void;
}

/** The newest batch jobs, kept up to date until `signal` ends it. A row that has not changed is left alone. */
export function jobsView(signal: AbortSignal, fail: (error: unknown) => void): JobsView {
  const problem = region();
  const unreadable = region('stack');
  const body = region('card');
  const list = h('ul', 'jobs');
  const older = h('footer', 'hint', 'Older jobs are listed by ', h('code', '', 'tensorlane jobs'));
  const rows = new Map<string, JobRow>();
  let jobs: readonly JobRecord[] | undefined;
  let selected: string | undefined;

  async function refresh(round: AbortSignal): Promise<void> {
    const page = await getJson<JobList>('/v1/jobs', round);
    older.hidden = page.next === undefined;
    const warnings = (page.unreadable ?? []).map(({ id, reason }) => `Job ${id} is not listed. ${reason}`);
    unreadable.show(warnings.join(), () => warnings.map((warning) => notice(warning, 'warning')));
    let linked: JobRecord[] = [];
    try {
      // The open job may be older than those of the first page.
      if (selected !== undefined && !page.jobs.some(({ id }) => id === selected))
        linked = [await getJson<JobRecord>(jobPath(selected), round)];
    } finally {
      jobs = [...page.jobs, ...linked];
      render();
    }
  }

  function render(): void {
    if (jobs === undefined) return;
    const ids = new Set(jobs.map(({ id }) => id));
    for (const [id, row] of rows) if (!ids.has(id) && rows.delete(id)) row.element.remove();
    const isEmpty = jobs.length === 0;
    body.show(isEmpty, () => (isEmpty ? noJobs() : [list, older]));
    for (const [at, job] of jobs.entries()) {
      const row = rows.get(job.id) ?? new JobRow();
      rows.set(job.id, row);
      // Moving a row would take the focus and the selected text from it.
      if (list.children[at] !== row.element) list.insertBefore(row.element, list.children[at] ?? null);
      row.show(job, job.id === selected, () => jobDetails(job, signal, fail));
    }
  }

  function showOutcome(error?: unknown): void {
    // The page as a whole says when the server cannot be reached.
    const text = error === undefined || error instanceof Unreachable ? '' : messageOf(error);
    problem.show(text, () => text !== '' && notice(text, 'warning'));
  }

  keepRefreshing(refresh, signal, showOutcome).catch((error) => error instanceof SignInNeeded && fail(error));
  const title = h('div', 'title', h('h1', '', 'Batch jobs'));
  return {
    elements: [title, problem.element, unreadable.element, body.element],
    select(id: string | undefined): void {
      selected = id;
      render();
    },
  };
}

function noJobs(): HTMLElement {
  const [folder, command] = [h('code', '', 'batch/in/<model>/'), h('code', '', 'tensorlane batch')];
  const how = ['Copy a file to ', folder, ' in the bucket, or run ', command, '.'];
  return blank('jobs', 'No batch jobs yet', how);
}

class JobRow {
  private readonly summary = region('summary');
  private readonly details = region('details');
  private readonly link = h('a', { draggable: false }, this.summary.element);
  readonly element = h('li', '', this.link, this.details.element);

  show(job: JobRecord, isOpen: boolean, details: () => Child): void {
    this.element.className = job.state;
    this.link.href = hashOf({ view: 'jobs', id: isOpen ? undefined : job.id });
    this.link.ariaExpanded = String(isOpen);
    this.summary.show(JSON.stringify(job), () => summaryOf(job));
    const key = isOpen && JSON.stringify([job.state, job.attempt, job.notes, job.lastError]);
    this.details.show(key, () => isOpen && details());
  }
}

function summaryOf(job: JobRecord): Child {
  const { name, model, modelVersion, reason, createdAt } = job;
  const when = new Date(createdAt).toLocaleString(undefined, { dateStyle: 'medium', timeStyle: 'short' });
  const version = modelVersion === undefined ? '' : ` v${modelVersion}`;
  return [
    h('div', '', h('strong', '', name), h('span', 'hint', h('bdi', '', model), version, ` · ${when}`)),
    h('div', '', meter(fractionDone(job), `Progress of ${name}`), h('span', 'hint', progressOf(job))),
    h('span', 'chip', statusOf(job)),
    reason && h('p', 'hint', reason),
  ];
}

function progressOf({ counts, progress, files }: JobRecord): string {
  if (counts === undefined) return progress ? `${progress.shardsDone} of ${progress.shards} shards` : '';
  return [
    `${counts.succeeded.toLocaleString()} scored`,
    counts.failed > 0 && `${counts.failed.toLocaleString()} failed`,
    files?.failed && `${files.failed.toLocaleString()} of ${files.total.toLocaleString()} files unreadable`,
  ]
    .filter(Boolean)
    .join(', ');
}
