import { afterEach, describe, expect, test } from '@jest/globals';
import fc from 'fast-check';
import { NO_MEMORY } from '../../../contracts/fleet/scaling.ts';
import { scheduledMinimum } from '../../../functions/scaler/policy.ts';
import { MINUTE, Simulation, simulations } from './simulation.ts';

function serving(load, limits, world) {
  const fleet = new Simulation(limits, { load, ...world });
  fleet.run(20);
  return fleet;
}

// Whatever a scenario leaves wrong stays wrong here. Only the work is taken away, and the bill must follow it.
afterEach(() => {
  for (const fleet of simulations.splice(0)) {
    Object.assign(fleet, { load: 0, backlog: { requests: 0, batch: 0, shards: 0 } }).run(120);
    const { minWorkers } = fleet.limits;
    expect([fleet.capacity, fleet.instances.length]).toEqual([minWorkers, minWorkers]);
  }
});

describe('waking and sleeping', () => {
  test('an unused fleet starts nothing and has nothing to remember', () => {
    const fleet = new Simulation();
    fleet.run(120);
    expect(fleet.launches).toBe(0);
    expect(fleet.memory).toEqual(NO_MEMORY);
  });

  test('one request and one dropped file start exactly one instance, at once', () => {
    const fleet = new Simulation({}, { backlog: { requests: 1, batch: 1, shards: 0 } });
    fleet.wake();
    expect(fleet.launches).toBe(1);
    fleet.run(60);
    expect(fleet).toMatchObject({ launches: 1, capacity: 0, backlog: { requests: 0, batch: 0 } });
    expect(fleet.coldStarts).toEqual([4 * 60]);
  });

  test('a thousand requests that queue up during a cold start still start one instance', () => {
    const fleet = new Simulation({}, { backlog: { requests: 1000, batch: 0, shards: 0 } });
    for (let request = 0; request < 1000; request++) fleet.wake();
    fleet.run(60);
    expect(fleet.launches).toBe(1);
  });

  test('a dropped file wakes the fleet with no wake marker', () => {
    const fleet = new Simulation({}, { backlog: { requests: 0, batch: 1, shards: 0 } });
    fleet.run(1);
    expect(fleet.launches).toBe(1);
  });

  test.each([1, 10, 45])('the last worker stays for an idle time of %i minutes, and no longer', (minutes) => {
    const fleet = serving(1, { idleSeconds: minutes * 60 });
    fleet.load = 0;
    const idleSince = fleet.now;
    fleet.run(60);
    // One more minute for the worker to say that it has drained.
    expect(fleet.ended).toEqual([{ reason: 'drained', at: idleSince + (minutes + 1) * MINUTE }]);
  });

  test('a boot that outlasts the idle time still ends in a worker', () => {
    const fleet = new Simulation({ idleSeconds: 60 }, { bootMinutes: 12 });
    fleet.wake();
    expect(fleet.run(20)).toContain(1);
  });

  test('a request that comes while the last worker drains keeps that worker', () => {
    const fleet = serving(1);
    fleet.load = 0;
    while (!fleet.instances[0].drainOrderedAt) fleet.run(1);
    fleet.wake();
    expect(fleet.instances[0].drainOrderedAt).toBeUndefined();
    expect(fleet.run(5)).toEqual([1, 1, 1, 1, 1]);
    expect(fleet.launches).toBe(1);
  });

  test('the tail of a moving average does not keep a worker awake', () => {
    const fleet = new Simulation({ idleSeconds: 60 });
    fleet.wake();
    fleet.run(5);
    const [{ worker }] = fleet.instances;
    Object.defineProperty(worker, 'inFlight', { get: () => 1e-9, set: () => {}, configurable: true });
    fleet.run(2);
    expect(fleet.ready).toEqual([]);
    Object.defineProperty(worker, 'inFlight', { value: 0, writable: true });
  });
});

describe('following the load', () => {
  test.each([
    [32, 1],
    [33, 2],
    [96, 3],
    [10_000, 4],
  ])('%i requests in flight get %i workers, with none launched twice', (load, workers) => {
    const fleet = serving(load);
    expect(fleet.ready).toHaveLength(workers);
    expect(fleet.launches).toBe(workers);
  });

  test('a load that comes and goes within the idle time replaces no instance', () => {
    const fleet = serving(100);
    for (let wave = 0; wave < 10; wave++) {
      fleet.load = wave % 2 === 0 ? 0 : 100;
      fleet.run(8);
    }
    expect(fleet).toMatchObject({ launches: 4, ended: [] });
  });

  test('a large job takes the whole fleet, which then goes back to sleep', () => {
    const fleet = new Simulation({}, { backlog: { requests: 0, batch: 0, shards: 800 } });
    expect(Math.max(...fleet.run(60))).toBe(4);
    expect(fleet).toMatchObject({ launches: 4, capacity: 0, backlog: { shards: 0 } });
  });

  test('a job that ends before another instance could boot starts none', () => {
    const fleet = serving(1);
    fleet.backlog.shards = 19;
    fleet.run(30);
    expect(fleet.launches).toBe(1);
  });

  test('a Spot interruption is made good', () => {
    const fleet = serving(64);
    fleet.instances.pop();
    expect(fleet.run(10).at(-1)).toBe(2);
  });

  test('the minimum and the schedule hold with no load', () => {
    const scheduledMinimums = [{ minWorkers: 3, from: '01:00', to: '02:00' }];
    const ready = new Simulation({ minWorkers: 1, scheduledMinimums }).run(180);
    expect([ready[30], ready[90], ready[125]]).toEqual([1, 3, 1]);
  });
});

describe('deploys', () => {
  test.each([1, 2, 3, 4])('a fleet of %i is replaced with half of it up, and keeps its size', (workers) => {
    const fleet = serving(32 * workers);
    fleet.deploy();
    expect(Math.min(...fleet.run(30))).toBeGreaterThanOrEqual(Math.ceil(workers / 2));
    expect(fleet.instances.map(({ revision }) => revision)).toEqual(Array(workers).fill(fleet.revision));
  });

  test('the only worker is restarted in place when the quota allows no second', () => {
    const fleet = serving(1, {}, { quota: 1 });
    fleet.deploy();
    fleet.run(10);
    expect(fleet.ready).toMatchObject([{ id: 'i-1', revision: fleet.revision }]);
    expect(fleet.capacity).toBe(1);
  });

  test('a deploy does not wake a sleeping fleet', () => {
    const fleet = new Simulation();
    fleet.deploy();
    fleet.run(30);
    expect(fleet.launches).toBe(0);
  });
});

describe('an old task that ECS never forgets', () => {
  function stuck(load, limits) {
    const fleet = serving(load, limits);
    fleet.deploy();
    fleet.stuckTask = true;
    return fleet;
  }

  test('does not wake a sleeping fleet, or make it report', () => {
    const fleet = stuck(0);
    fleet.run(300);
    expect(fleet).toMatchObject({ launches: 0, overdueMinutes: 0 });
  });

  test('does not keep an idle fleet awake', () => {
    const fleet = stuck(1);
    fleet.load = 0;
    fleet.run(20);
    expect(fleet.instances).toEqual([]);
  });

  test.each([
    [1, {}],
    [0, { minWorkers: 1 }],
  ])('gets a second instance for an hour, and then an alarm: load %i, %j', (load, limits) => {
    const fleet = stuck(load, limits);
    fleet.run(59);
    expect([fleet.instances.length, fleet.overdueMinutes]).toEqual([2, 0]);
    expect(Math.min(...fleet.run(30))).toBe(1);
    expect([fleet.instances.length, fleet.launches, fleet.overdueMinutes]).toEqual([1, 2, 30]);
  });

  test('does not interrupt the only worker once that runs the new revision', () => {
    const fleet = stuck(1, { maxWorkers: 1 });
    fleet.run(5);
    expect(Math.min(...fleet.run(120))).toBe(1);
  });
});

describe('a changed launch template', () => {
  const reasons = (fleet) => fleet.ended.map(({ reason }) => reason);
  const expectReplaced = (fleet, workers) => {
    expect(fleet.ready.map(({ superseded, revision }) => [superseded, revision])).toEqual(
      Array(workers).fill([undefined, fleet.revision]),
    );
    expect(fleet).toMatchObject({ capacity: workers, launches: 2 * workers, overdueMinutes: 0 });
    expect(reasons(fleet)).toEqual(Array(workers).fill('superseded'));
  };

  test.each([1, 2])(
    'reaches a fleet of %i with none of its workers missing, where there is room',
    (workers) => {
      const fleet = serving(32 * workers);
      fleet.changeTemplate();
      expect(Math.min(...fleet.run(15))).toBe(workers);
      expectReplaced(fleet, workers);
    },
  );

  describe.each([
    ['alone', (fleet) => fleet.changeTemplate()],
    ['with a new image', (fleet) => fleet.changeTemplate() ?? fleet.deploy()],
    ['from CPUs to GPUs', (fleet) => fleet.changeTemplate({ gpu: true })],
  ])('%s', (_, change) => {
    test.each([
      [1, 1, 0],
      [1, 2, 1],
      [2, 2, 1],
      [3, 4, 2],
      [4, 4, 2],
      [19, 20, 10],
    ])('reaches a fleet of %i out of %i, with at least %i up', (workers, maxWorkers, fewest) => {
      const fleet = serving(1, { minWorkers: workers, maxWorkers }, { gpu: false });
      change(fleet);
      expect(Math.min(...fleet.run(40))).toBeGreaterThanOrEqual(fewest);
      expectReplaced(fleet, workers);
    });
  });

  test('does not wake a sleeping fleet', () => {
    const fleet = new Simulation();
    fleet.changeTemplate();
    fleet.run(30);
    expect(fleet.launches).toBe(0);
  });

  test.each([0, 1])(
    'leaves the CPU worker serving when the quota allows no GPU, and raises an alarm: minimum %i',
    (minWorkers) => {
      const fleet = serving(1, { minWorkers }, { gpu: false, quota: 0 });
      fleet.changeTemplate({ gpu: true });
      expect(Math.min(...fleet.run(59))).toBe(1);
      expect([fleet.capacity, fleet.overdueMinutes]).toEqual([2, 0]);
      expect(Math.min(...fleet.run(120))).toBe(1);
      expect(fleet).toMatchObject({ capacity: 1, launches: 1, restarts: 0, ended: [], overdueMinutes: 120 });
    },
  );

  test('keeps half of a full fleet when the quota allows no replacement', () => {
    const fleet = serving(1, { minWorkers: 2, maxWorkers: 2 }, { gpu: false, quota: 0 });
    fleet.changeTemplate({ gpu: true });
    expect(Math.min(...fleet.run(180))).toBe(1);
    fleet.quota = 2;
    fleet.run(30);
    expect(fleet.ready).toMatchObject([{ gpu: true }, { gpu: true }]);
  });

  test('gives up no GPU for one that EC2 does not supply, and still gives it the new image', () => {
    const fleet = serving(1, {}, { quota: 1 });
    fleet.changeTemplate();
    fleet.deploy();
    fleet.run(90);
    expect(fleet.ready).toMatchObject([{ id: 'i-1', revision: fleet.revision }]);
    expect(fleet.overdueMinutes).toBe(30);
  });

  test('whose instances never start leaves the old one serving', () => {
    const fleet = serving(1, { minWorkers: 1 });
    fleet.bootMinutes = Number.POSITIVE_INFINITY;
    fleet.changeTemplate();
    expect(Math.min(...fleet.run(180))).toBe(1);
    expect(fleet.ready).toMatchObject([{ id: 'i-1' }]);
    expect(new Set(reasons(fleet))).toEqual(new Set(['unhealthy']));
  });

  test('ends the wait after unhealthy instances, as a new image does', () => {
    const fleet = new Simulation({ minWorkers: 1 }, { bootMinutes: Number.POSITIVE_INFINITY });
    while (fleet.ended.length < 6) fleet.run(1);
    expect(fleet.memory.backOff).toMatchObject({ failures: 6, instanceId: 'i-6' });
    fleet.bootMinutes = 5;
    fleet.changeTemplate();
    expect(fleet.run(7)).toContain(1);
  });
});

describe('the cost guard', () => {
  const waitingFile = () => ({ requests: 0, batch: 1, shards: 0 });

  test.each(['hangs', 'crashes'])('an image that %s is billed for under a tenth of a week', (image) => {
    const fleet = new Simulation({}, { image, backlog: waitingFile(), load: 1 });
    const week = 7 * 24 * 60;
    fleet.run(week);
    expect(new Set(fleet.ended.map(({ reason }) => reason))).toEqual(new Set(['unhealthy']));
    expect(fleet.billedMinutes).toBeLessThan(week / 10);
  });

  test('deploying a fix ends the wait at once', () => {
    const fleet = new Simulation({}, { image: 'hangs', backlog: waitingFile() });
    while (fleet.ended.length < 6) fleet.run(1);
    fleet.deploy('good');
    expect(fleet.run(7)).toContain(1);
  });

  test('a worker that restarts once is kept', () => {
    const fleet = serving(1);
    Object.assign(fleet.instances[0], { worker: undefined, readyAt: fleet.now + 3 * MINUTE });
    fleet.run(60);
    expect(fleet.ended).toEqual([]);
  });

  test('with a quota of 0 the request is withdrawn when nobody waits, and stands while a file does', () => {
    const fleet = new Simulation({}, { quota: 0 });
    fleet.wake();
    fleet.run(11);
    expect(fleet.capacity).toBe(0);
    fleet.backlog = waitingFile();
    fleet.run(300);
    fleet.quota = 1;
    expect(fleet.run(7)).toContain(1);
  });
});

test('after any history the queues empty and the fleet returns to its minimum', () => {
  const step = fc.record({
    load: fc.constantFrom(0, 0, 1, 50, 500),
    shards: fc.constantFrom(0, 0, 5, 100),
    quota: fc.constantFrom(0, 1, 100, 100),
    event: fc.constantFrom(
      'none',
      'wake',
      'interruption',
      'template',
      'cpu',
      'gpu',
      'stuck',
      'good',
      'hangs',
      'crashes',
    ),
    minutes: fc.integer({ min: 1, max: 25 }),
  });
  const limits = fc.record({
    minWorkers: fc.nat(1),
    maxWorkers: fc.integer({ min: 1, max: 5 }),
    idleSeconds: fc.constantFrom(60, 600),
  });
  const property = fc.property(limits, fc.array(step, { maxLength: 12 }), (chosen, history) => {
    const fleet = new Simulation(chosen);
    for (const { load, shards, quota, event, minutes } of history) {
      Object.assign(fleet, { load, quota }).backlog.shards += shards;
      if (event === 'wake') fleet.wake();
      else if (event === 'interruption') fleet.instances.shift();
      else if (event === 'template') fleet.changeTemplate();
      else if (event === 'cpu' || event === 'gpu') fleet.changeTemplate({ gpu: event === 'gpu' });
      else if (event === 'stuck') Object.assign(fleet, { stuckTask: true }).deploy(fleet.image);
      else if (event !== 'none') fleet.deploy(event);
      fleet.run(minutes);
    }
    Object.assign(fleet, { load: 0, quota: 100 }).deploy('good');
    fleet.run(200);
    expect(fleet.backlog.shards).toBe(0);
    expect([fleet.capacity, fleet.ready.length]).toEqual([chosen.minWorkers, chosen.minWorkers]);
  });
  fc.assert(property, { seed: 3, numRuns: Number(process.env.PROPERTY_RUNS ?? 100) });
});

describe('a scheduled minimum', () => {
  const office = {
    minWorkers: 2,
    from: '09:00',
    to: '17:00',
    days: ['mon', 'fri'],
    timeZone: 'America/New_York',
  };
  const night = { minWorkers: 1, from: '22:00', to: '06:00', days: ['sun'] };

  test.each([
    ['2027-01-04T13:59Z', 0],
    ['2027-01-04T14:00Z', 2],
    ['2027-01-04T22:00Z', 0],
    ['2027-01-05T15:00Z', 0],
    // Summer time moves it an hour earlier in UTC.
    ['2027-07-05T13:00Z', 2],
    ['2027-01-03T05:00Z', 0],
    ['2027-01-03T23:00Z', 1],
    ['2027-01-04T00:00Z', 1],
    ['2027-01-04T06:00Z', 0],
  ])('at %s is %i', (time, workers) => {
    expect(scheduledMinimum([office, night], Date.parse(time))).toBe(workers);
  });
});
