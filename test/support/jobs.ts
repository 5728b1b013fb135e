import { recordKey } from '../../contracts/jobs/keys.ts';
import { eventually } from './tensorlane.ts';

/** The drop folder of a bucket, as a user sees it. A `path` is `<model>/<name>`. */
export function dropFolder(bucket) {
  const read = async (key) => (await bucket.get(key))?.Body.transformToString();
  const record = (path) => bucket.getJson(recordKey(`batch/in/${path}`));
  const until = (path, check) =>
    eventually(async () => {
      const job = await record(path);
      if (job === undefined || !check(job)) throw new Error(`${path} is still ${JSON.stringify(job)}`);
      return job;
    }, 100_000);
  const ended = (path, besides?) => until(path, (job) => job.state !== 'running' && job.id !== besides?.id);
  return {
    read,
    record,
    until,
    ended,
    drop: (path, body) => bucket.put(`batch/in/${path}`, body),
    results: (path) => read(`batch/out/${path}.out`),
    errors: (path) => read(`batch/out/${path}.errors.jsonl`),
    /** Drops a file, and waits for its own job to end. */
    async run(path, body) {
      const before = await record(path);
      await bucket.put(`batch/in/${path}`, body);
      return ended(path, before);
    },
  };
}

export const jsonLines = (values) => values.map((value) => `${JSON.stringify(value)}\n`).join('');
export const parseLines = (text) =>
  text
    .trimEnd()
    .split('\n')
    .map((line) => JSON.parse(line));
export const upTo = (count, from = 0) => Array.from({ length: count }, (_, at) => from + at);

/** An S3 notification, as S3 sends it. `key` is already form-encoded. */
export const createdEvent = (key, object = {}) =>
  JSON.stringify({
    Records: [
      { eventName: 'ObjectCreated:Put', s3: { bucket: { name: 'tensorlane' }, object: { key, ...object } } },
    ],
  });
