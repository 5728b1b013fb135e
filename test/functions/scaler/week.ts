/** A week of traffic, a request at a time, around the real policies and the gateway's real tally. Times are seconds. */
import { NO_MEMORY } from '../../../contracts/fleet/scaling.ts';
import { LoadTally } from '../../../functions/gateway/lane-load.ts';
import { NO_LANE_MEMORY, planLane } from '../../../functions/scaler/lane-policy.ts';
import { planFleet, planWake } from '../../../functions/scaler/policy.ts';

/** A global is slow to look up under Jest. */
const { log } = Math;
const [MINUTE, HOUR, DAY] = [60, 3600, 86_400];
const WEEK = 7 * DAY;
/** A Monday, at midnight UTC. */
const START_MS = Date.UTC(2027, 0, 4);

/** Dollars, from docs/costs.md and not from the code under test. */
const PRICES = {
  workerSecond: 0.563 / HOUR,
  gatewaySecond: 0.0000166667,
  laneSecond: (0.0000166667 * 3008) / 1024,
  laneCall: 0.2e-6 + 0.65e-6,
  /** With one poll, though a client polls every few seconds until a worker is up. */
  queued: 16.2e-6 + 5e-6,
  report: 5.4e-6,
  listing: 5e-6,
};

const LIMITS = {
  minWorkers: 0,
  maxWorkers: 2,
  scheduledMinimums: [],
  requestsPerWorker: 32,
  idleSeconds: 600,
  startupSeconds: 900,
};
const LANE = { functionName: 'lane', memoryMb: 3008, instanceType: 'g4dn.xlarge' };
const COLD_SECONDS = 6;
/** Lambda ends an environment that has idled for about this long. */
const WARM_SECONDS = 7 * MINUTE;
const GPU_SPEEDUP = 5;

/** Park and Miller's generator. */
function seeded(seed) {
  let state = (seed * 1_000_003) % 2_147_483_647;
  return () => {
    state = (state * 48_271) % 2_147_483_647;
    return state / 2_147_483_647;
  };
}

/** Each gives, for every minute of the week, the requests that would be in flight on the lane. */
export const TRAFFIC = {
  steady: (level) => () => level,
  /** Nine to five on working days, rising to `level` at one o'clock, with a trickle at other times. */
  office: (level) => (time) => {
    const hour = (time % DAY) / HOUR;
    const isOpen = time < 5 * DAY && hour >= 9 && hour < 17;
    return isOpen ? level * (0.4 + 0.6 * Math.sin(((hour - 9) / 8) * Math.PI)) : 0.0005;
  },
  /** Bursts of `minutes` on average and of half to one and a half times `level`, with six times as long between. */
  bursty: (level, random, minutes = 15) => {
    let [until, load] = [0, 0];
    return (time) => {
      if (time < until) return load;
      load = load > 0 ? 0 : level * (0.5 + random());
      until = time - log(random()) * minutes * MINUTE * (load > 0 ? 1 : 6);
      return load;
    };
  },
};

class Week {
  capacity = 0;
  instances = [];
  memory = NO_MEMORY;
  laneMemory = NO_LANE_MEMORY;
  lastWakeAt;
  reports = [];
  /** A lane's environment and the gateway that waits for it, which take a slot of Lambda's concurrency each. */
  environments = [];
  totals = { requests: 0, onLane: 0, queued: 0, refused: 0, launches: 0, alarmMinutes: 0 };
  seconds = { worker: 0, lane: 0, cold: 0, gateway: 0 };
  bucketDollars = 0;

  constructor(world) {
    Object.assign(this, { hasLane: true, quota: 2, concurrency: 1000, seed: 1, ...world });
    this.random = seeded(this.seed + 1);
  }

  run() {
    const { traffic, level, requestSeconds, burstMinutes, random } = this;
    const loadAt = TRAFFIC[traffic](level, seeded(this.seed), burstMinutes);
    for (let start = 0; start < WEEK; start += MINUTE) {
      const rate = loadAt(start) / requestSeconds;
      const end = start + MINUTE;
      const worker = this.instances.find(({ drainOrderedAt }) => drainOrderedAt === undefined);
      const readyAt = Math.min(end, Math.max(start, worker?.readyAt ?? end));
      const gap = () => -log(random()) / rate;
      for (let time = start + gap(); time < readyAt; time += gap()) {
        if (this.hasLane) this.callLane(time);
        else this.queue(time);
      }
      if (readyAt < end) this.callWorker(worker, Math.floor(rate * (end - readyAt) + random()), end);
      this.scale(end);
    }
    return this;
  }

  callLane(time) {
    const { environments, totals, seconds } = this;
    totals.requests++;
    let chosen = environments.find(({ freeAt }) => freeAt <= time);
    if (chosen === undefined && environments.length < Math.floor(this.concurrency / 2)) {
      chosen = { freeAt: -Infinity, listedAt: -Infinity, tally: new LoadTally(3000) };
      environments.push(chosen);
    }
    // Lambda throttles the gateway itself, so nothing of ours hears of it.
    if (chosen === undefined) return void totals.refused++;
    const cold = time - chosen.freeAt > WARM_SECONDS;
    const busy = this.requestSeconds + (cold ? COLD_SECONDS : 0);
    chosen.freeAt = time + busy;
    totals.onLane++;
    seconds.lane += busy;
    seconds.cold += busy - this.requestSeconds;
    seconds.gateway += busy;
    this.report(chosen.tally.add('model', { outcome: 'answered', ms: busy * 1000, cold }, time * 1000));
    if (time - chosen.listedAt < 15) return;
    chosen.listedAt = time;
    this.bucketDollars += 2 * PRICES.listing;
  }

  report(report) {
    if (report === undefined) return;
    this.reports.push(...report.models);
    this.bucketDollars += PRICES.report;
  }

  queue(time) {
    this.totals.requests++;
    this.totals.queued++;
    if (!(START_MS + time * 1000 - this.lastWakeAt < 9000)) this.wake(time);
  }

  callWorker(worker, calls, time) {
    const busy = (calls * this.requestSeconds) / GPU_SPEEDUP;
    this.totals.requests += calls;
    this.seconds.gateway += busy;
    Object.assign(worker, { calls: worker.calls + calls, busy: worker.busy + busy, inFlight: busy / MINUTE });
    if (calls > 0) worker.activeAt = time;
  }

  wake(time) {
    const now = START_MS + time * 1000;
    this.lastWakeAt = now;
    const draining = this.instances.filter(({ drainOrderedAt }) => drainOrderedAt);
    this.carryOut(planWake({ now, capacity: this.capacity, draining }, this.memory), time);
  }

  scale(time) {
    const now = START_MS + time * 1000;
    this.seconds.worker += this.instances.length * MINUTE;
    const instances = this.instances.map(
      ({ id, readyAt, drainOrderedAt, calls, busy, inFlight, activeAt }) => {
        const worker = {
          id,
          state: drainOrderedAt ? 'drained' : 'ready',
          inFlight: drainOrderedAt ? 0 : inFlight,
          startedAt: START_MS + readyAt * 1000,
          lastActiveAt: START_MS + Math.max(readyAt, activeAt) * 1000,
          totals: [{ name: 'model', calls, busyMs: busy * 1000 }],
        };
        return { id, drainOrderedAt, worker: readyAt <= time ? worker : undefined };
      },
    );
    const { lastWakeAt, capacity } = this;
    const workers = instances.flatMap(({ worker }) => worker ?? []);
    const view = {
      now,
      reachable: true,
      reports: this.reports.splice(0),
      workers,
      unfit: NONE,
      lastWakeAt,
      concurrency: this.concurrency,
    };
    const lane = this.hasLane ? planLane(view, this.laneMemory, LANE, LIMITS) : undefined;
    const fleet = {
      now,
      capacity,
      instances,
      backlog: NO_BACKLOG,
      lastWakeAt,
      revision: '',
      demand: lane?.demand,
    };
    const plan = planFleet(fleet, this.memory, LIMITS);
    Object.assign(this, { memory: plan.memory, laneMemory: lane?.memory });
    if (capacity > instances.length && !plan.optional) this.totals.alarmMinutes++;
    this.instances = this.instances.filter(({ id }) => !plan.end.some((ended) => ended.id === id));
    this.carryOut(plan, time);
  }

  carryOut({ capacity, drain = [], undrain }, time) {
    this.capacity = capacity;
    for (const instance of this.instances) {
      if (drain.includes(instance.id)) instance.drainOrderedAt = START_MS + time * 1000;
      if (undrain.includes(instance.id)) instance.drainOrderedAt = undefined;
    }
    while (this.instances.length < Math.min(capacity, this.quota)) {
      const readyAt = time + (3 + 3 * this.random()) * MINUTE;
      const id = `i-${++this.totals.launches}`;
      this.instances.push({ id, readyAt, calls: 0, busy: 0, inFlight: 0, activeAt: 0 });
    }
  }

  /** What depends on which side answers. */
  get dollars() {
    const { totals, seconds } = this;
    return (
      seconds.worker * PRICES.workerSecond +
      seconds.lane * PRICES.laneSecond +
      seconds.gateway * PRICES.gatewaySecond +
      totals.onLane * PRICES.laneCall +
      totals.queued * PRICES.queued +
      this.bucketDollars
    );
  }
}

const NONE = new Set();
const NO_BACKLOG = { requests: 0, batch: 0, shards: 0 };

/**
 * Runs one week. `ratio` compares its bill with the cheaper of the two others that answer every request at once: the
 * lane alone, and a worker that never sleeps. It leaves out what they all pay alike, which is the API's charge for each
 * request and the cost of being asleep. `queueingRatio` also admits a fleet with no lane, which sleeps, and makes the
 * requests of each boot wait in the queue.
 */
export function simulateWeek(world) {
  const week = new Week(world).run();
  const { requests } = week.totals;
  const busy = requests * world.requestSeconds;
  const laneOnly =
    (busy + week.seconds.cold) * (PRICES.laneSecond + PRICES.gatewaySecond) + requests * PRICES.laneCall;
  const alwaysOn = WEEK * PRICES.workerSecond + (busy / GPU_SPEEDUP) * PRICES.gatewaySecond;
  const queueing = new Week({ ...world, hasLane: false, quota: 2 }).run().dollars;
  return {
    ...week.totals,
    workerHours: week.seconds.worker / HOUR,
    ratio: week.dollars / Math.min(laneOnly, alwaysOn),
    queueingRatio: week.dollars / Math.min(laneOnly, alwaysOn, queueing),
  };
}
