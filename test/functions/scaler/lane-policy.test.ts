import { describe, expect, test } from '@jest/globals';
import { breakEvenLoad, workerDollarsAnHour } from '../../../contracts/aws/prices.ts';
import { NO_LANE_MEMORY, planLane } from '../../../functions/scaler/lane-policy.ts';
import { simulateWeek } from './week.ts';

const MINUTE = 60_000;
const LIMITS = { idleSeconds: 600, startupSeconds: 900 };
const NO_LOAD = { name: 'm', calls: 0, busyMs: 0, warmCalls: 0, warmMs: 0, failures: 0, throttles: 0 };

/** A minute of requests that take `ms` each on the lane, with `load` of them in flight. */
function onLane(load, ms = 100) {
  const [calls, busyMs] = [(load * MINUTE) / ms, load * MINUTE];
  return { reports: [{ ...NO_LOAD, calls, busyMs, warmCalls: calls, warmMs: busyMs }] };
}

/** The scaler's runs, a minute apart. */
class Scaler {
  now = Date.UTC(2027, 0, 4);
  memory = NO_LANE_MEMORY;
  worker;

  constructor(instanceType = 'g4dn.xlarge') {
    this.lane = { memoryMb: 3008, instanceType };
  }

  startWorker() {
    const totals = [{ name: 'm', calls: 0, busyMs: 0 }];
    this.worker = { id: 'w', state: 'ready', startedAt: this.now, lastActiveAt: this.now, totals };
    return this;
  }

  /** `calls` go to the worker, and take it a millisecond each. Gives the demand. */
  run({ calls = 0, ...view } = {}) {
    this.now += MINUTE;
    if (calls > 0) {
      const [before] = this.worker.totals;
      this.worker.totals = [{ name: 'm', calls: before.calls + calls, busyMs: before.busyMs + calls }];
      this.worker.lastActiveAt = this.now;
    }
    const seen = {
      now: this.now,
      reachable: true,
      reports: [],
      workers: this.worker ? [this.worker] : [],
      unfit: new Set(),
    };
    const plan = planLane({ ...seen, ...view }, this.memory, this.lane, LIMITS);
    this.memory = JSON.parse(JSON.stringify(plan.memory));
    return plan.demand;
  }

  /** Gives infinity if a day goes by first. */
  minutesUntil(demand, view) {
    for (let minutes = 1; minutes <= 1440; minutes++) if (this.run(view) === demand) return minutes;
    return Infinity;
  }
}

describe('prices', () => {
  test('the default worker costs as much as 2.5 requests in flight on the default lane', () => {
    expect(breakEvenLoad({ memoryMb: 3008, instanceType: 'g4dn.xlarge' })).toBeCloseTo(
      0.563 / (0.176 + 0.06),
      2,
    );
  });

  test.each([
    ['g5.4xlarge', 1.624],
    ['m6i.xlarge', 0.192],
  ])('%s, which is not listed, is priced within half of its $%d', (type, price) => {
    expect(Math.abs(workerDollarsAnHour(type) / price - 1)).toBeLessThan(0.55);
  });
});

describe('a sleeping fleet', () => {
  // Five minutes of boot and ten of idling, over the minutes of a worker that the lane's excess would buy each minute.
  test.each([
    ['g4dn.xlarge', 2, Infinity],
    ['g4dn.xlarge', 5, 14],
    ['g4dn.xlarge', 15, 3],
    ['g6e.xlarge', 5, Infinity],
    ['c6i.xlarge', 2, 12],
  ])('of %s, with %d requests in flight on the lane, is woken after %d minutes', (type, load, minutes) => {
    expect(new Scaler(type).minutesUntil('preferred', onLane(load, 1000))).toBe(minutes);
  });

  test('is woken by steady use of a slow model, and not by one request to it', () => {
    const scaler = new Scaler();
    expect([scaler.run(onLane(1, MINUTE)), scaler.minutesUntil('preferred')]).toEqual(['none', Infinity]);
    expect(scaler.minutesUntil('preferred', onLane(1, MINUTE))).toBeLessThan(6);
    expect(scaler.memory.reason).toEqual({ kind: 'slow', model: 'm' });
  });

  test("is woken before a small account's concurrency runs out", () => {
    expect(new Scaler().minutesUntil('preferred', { ...onLane(1.5), concurrency: 1000 })).toBe(Infinity);
    expect(new Scaler().minutesUntil('preferred', { ...onLane(1.5), concurrency: 10 })).toBeLessThan(10);
  });

  test('comes to rest, so that the memory is not written each minute', () => {
    const scaler = new Scaler();
    scaler.run(onLane(4));
    scaler.minutesUntil('needed');
    const before = scaler.memory;
    scaler.run();
    expect(scaler.memory).toEqual(before);
  });
});

describe('a worker', () => {
  /** One that a wake marker started, after the lane had timed the model at 100 ms. */
  function woken() {
    const scaler = new Scaler();
    scaler.run(onLane(0.1));
    scaler.minutesUntil('needed');
    return scaler.startWorker();
  }

  test('is not kept by light traffic that the lane could take', () => {
    expect(woken().run({ calls: 60 })).toBe('none');
  });

  test("is kept by traffic that would cost more on the lane, going by the lane's time and not its own", () => {
    expect(woken().minutesUntil('none', { calls: 1800 })).toBe(Infinity);
  });

  test('is not kept by small requests because the lane once had a huge one', () => {
    const scaler = new Scaler();
    scaler.run(onLane(1, MINUTE));
    expect(scaler.startWorker().minutesUntil('preferred', { calls: 10 })).toBe(Infinity);
  });

  test('sleeps the idle time after heavy traffic ends', () => {
    const scaler = woken();
    scaler.minutesUntil('needed', { calls: 6000 });
    expect(scaler.minutesUntil('none')).toBe(10);
  });

  test.each([
    ['a model that does not fit', { unfit: new Set(['m']) }, 'unfit'],
    ['any model while the lane is out of reach', { reachable: false }, 'unreachable'],
  ])('is kept for the idle time by one request to %s', (_, view, kind) => {
    const scaler = woken();
    expect([scaler.run({ ...view, calls: 1 }), scaler.memory.reason.kind]).toEqual(['needed', kind]);
    expect(scaler.minutesUntil('none', view)).toBe(10);
  });

  test('is kept for the idle time by a job', () => {
    const scaler = woken();
    scaler.worker.lastJobAt = scaler.now;
    expect(scaler.minutesUntil('none')).toBe(10);
  });

  test('is kept while it loads a model that does not fit the lane, and for the idle time after', () => {
    const scaler = woken();
    const view = { unfit: new Set(['large']) };
    scaler.worker.loading = ['large'];
    expect(Array.from({ length: 30 }, () => scaler.run(view))).toEqual(Array(30).fill('needed'));
    scaler.worker.loading = [];
    expect(scaler.minutesUntil('none', view)).toBe(10);
  });

  test('gives whoever woke it the idle time from its start', () => {
    const scaler = woken();
    expect(scaler.minutesUntil('none', { lastWakeAt: scaler.now - 6 * MINUTE })).toBe(10);
  });

  test('is kept for a model that failed on the lane, and for longer after each failure', () => {
    const scaler = woken();
    const keptMinutes = [1, 2, 3].map(() => {
      scaler.run({ reports: [{ ...NO_LOAD, failures: 1 }], calls: 1 });
      return scaler.minutesUntil('none', { calls: 1 });
    });
    expect(keptMinutes).toEqual([39, 69, 129]);
  });

  test('is kept at the load that Lambda throttled, but not by a trickle', () => {
    const scaler = woken();
    scaler.run({ reports: [{ ...onLane(1.5).reports[0], throttles: 1 }] });
    scaler.minutesUntil('preferred', { calls: 900 });
    expect(scaler.minutesUntil('none', { calls: 900 })).toBeGreaterThan(1400);
    scaler.run({ reports: [{ ...NO_LOAD, throttles: 1 }] });
    expect(scaler.minutesUntil('none', { calls: 10 })).toBeLessThan(15);
  });

  test('that misses a heartbeat does not have its past counted again', () => {
    const scaler = woken();
    scaler.minutesUntil('needed', { calls: 60 });
    scaler.run({ workers: [] });
    expect(scaler.run({ calls: 60 })).toBe('none');
  });
});

describe('a simulated week', () => {
  test.each([
    ['steady', 0.0005, 0],
    ['steady', 2.4, 0],
    ['office', 3, 0],
    ['office', 10, 0],
    ['bursty', 10, 2],
    ['bursty', 6, 5],
    ['bursty', 14, 5],
    ['bursty', 3, 15],
    ['bursty', 20, 15],
  ])(
    'of %s traffic at a load of %d refuses nothing, and costs within 1.2 times the cheaper side',
    (traffic, level, burstMinutes) => {
      const week = simulateWeek({ traffic, level, burstMinutes, requestSeconds: 2 });
      expect(week.requests).toBeGreaterThan(100);
      expect(week.refused).toBe(0);
      expect(week.ratio).toBeLessThan(1.2);
      if (traffic !== 'bursty') expect(week.queueingRatio).toBeLessThan(1.2);
      // No flapping: at most one launch for each working day.
      if (traffic !== 'bursty') expect(week.launches).toBeLessThanOrEqual(level < 1 ? 0 : 5);
    },
  );

  test('with a GPU quota of 0 is answered by the lane, and raises no alarm', () => {
    const week = simulateWeek({ traffic: 'office', level: 5, requestSeconds: 2, quota: 0 });
    expect(week).toMatchObject({ onLane: week.requests, refused: 0, alarmMinutes: 0 });
  });

  test('on an account that runs 10 functions at once has few requests throttled', () => {
    const week = simulateWeek({ traffic: 'office', level: 2.3, requestSeconds: 1, concurrency: 10 });
    expect(week.refused / week.requests).toBeLessThan(0.002);
  });
});
