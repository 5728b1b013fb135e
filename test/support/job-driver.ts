import { Bucket } from '../../contracts/aws/bucket.ts';
import { createS3Client } from '../../contracts/aws/clients.ts';
import { JobStore } from '../../contracts/jobs/store.ts';
import { JobLeases } from '../../gpu-worker/fleet/jobs/job-leases.ts';
import { jobSettings } from '../../gpu-worker/fleet/jobs/service.ts';
import { takeMessage } from '../../gpu-worker/fleet/jobs/take-message.ts';
import { createLogger } from '../../gpu-worker/platform/log.ts';
import { NO_METRICS } from '../../gpu-worker/platform/metrics.ts';

export const silentLog = createLogger({ format: 'text', level: 'silent' });

/**
 * A worker's batch code with the test in the place of SQS, so that the test chooses the order of everything.
 * `pending` holds the bodies of the messages that wait, and `announced` the records of the jobs that ended.
 */
export function jobDriver(aws, repository, settings) {
  const pending = [];
  const announced = [];
  const leases = new JobLeases({ wiring: aws.wiring, repository, log: silentLog });
  const s3 = createS3Client(aws.settings, { maxAttempts: 1 });

  /** Moves S3's own events into `pending`. */
  async function collect() {
    const { batch } = aws.queues;
    for (const { body, receipt } of await batch.receive(1000, 0, new AbortController().signal)) {
      batch.delete(receipt);
      pending.push(body);
    }
    return pending;
  }

  /** `around({name, key}, call)` stands between the worker and each of its S3 calls, sends and announcements. */
  function deliver(
    body,
    { around = (_, call) => call(), receiveCount = 1, stopping = new AbortController().signal } = {},
  ) {
    const client = Object.create(s3);
    client.send = (command) =>
      around({ name: command.constructor.name.replace('Command', ''), key: command.input.Key ?? '' }, () =>
        s3.send(command),
      );
    const services = {
      store: new JobStore(new Bucket(client, aws.bucket.name)),
      locations: aws.wiring.locations,
      acquire: (job) => leases.acquire(job),
      settings: jobSettings(settings),
      log: silentLog,
      metrics: NO_METRICS,
      announce: (record) => around({ name: 'Announce', key: '' }, async () => announced.push(record)),
      send: (message) => around({ name: 'Send', key: '' }, async () => pending.push(JSON.stringify(message))),
    };
    return takeMessage(services, { body, receiveCount }, stopping);
  }

  const next = async () => (await collect()).shift();
  return {
    pending,
    announced,
    collect,
    deliver,
    next,
    async step(count = 1) {
      for (let done = 0; done < count; done++) await deliver(await next());
    },
    async drain(options?) {
      while ((await collect()).length > 0) await deliver(pending.shift(), options);
    },
    /** As `drain`, but the worker dies after its `fatal`th write, and that message comes again. Resolves to whether it died. */
    async drainDyingAfter(fatal) {
      let writes = 0;
      while ((await collect()).length > 0) {
        const body = pending.shift();
        let dead = false;
        const around = async ({ name }, call) => {
          const result = dead ? undefined : await call();
          dead ||= /^(Put|Send|Announce)/.test(name) && ++writes === fatal;
          if (dead) throw new Error('killed');
          return result;
        };
        await deliver(body, { around }).catch((error) => {
          if (!dead) throw error;
        });
        if (dead) pending.push(body);
      }
      return writes >= fatal;
    },
    /** Delivers `body` up to its first call that `matches`. Resolves to a function that lets it run to its end. */
    pauseAt(body, matches) {
      return new Promise((paused, failed) => {
        let armed = true;
        const around = async (what, call) => {
          if (armed && matches(what)) {
            armed = false;
            await new Promise((resume) => paused(() => Promise.all([resume(), finished])));
          }
          return call();
        };
        const finished = deliver(body, { around });
        finished.then(() => failed(new Error('The delivery never made that call.')), failed);
      });
    },
  };
}
