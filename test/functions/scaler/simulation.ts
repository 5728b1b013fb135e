import { NO_MEMORY } from '../../../contracts/fleet/scaling.ts';
import { planFleet, planWake } from '../../../functions/scaler/policy.ts';

export const MINUTE = 60_000;
const SHARDS_A_MINUTE = 10;

const DEFAULT_LIMITS = {
  minWorkers: 0,
  maxWorkers: 4,
  scheduledMinimums: [],
  requestsPerWorker: 32,
  idleSeconds: 600,
  startupSeconds: 900,
};

/** Every simulation that has been made and not yet taken from here. */
export const simulations = [];

/**
 * EC2, ECS and the workers as their documentation describes them, a minute at a time, around the real policy.
 * It throws if the policy ever ends a sound worker that has work in hand, or asks for more than the maximum.
 */
export class Simulation {
  /** A Monday, at midnight UTC. */
  now = Date.UTC(2027, 0, 4);
  memory = NO_MEMORY;
  capacity = 0;
  instances = [];
  backlog = { requests: 0, batch: 0, shards: 0 };
  /** Live requests in flight, spread over the workers that are ready. */
  load = 0;
  /** How many instances EC2 allows with a GPU. Those without one have no limit. */
  quota = 100;
  gpu = true;
  /** The version of the launch template. */
  template = 1;
  /** ECS goes on counting a task of an older revision, on a host that is long gone. */
  stuckTask = false;
  bootMinutes = 5;
  /** `hangs` never gives a worker, and `crashes` gives one that dies every other minute. */
  image = 'good';
  revision = 'a';
  lastWakeAt;
  deployedAt;
  launches = 0;
  restarts = 0;
  overdueMinutes = 0;
  billedMinutes = 0;
  ended = [];
  coldStarts = [];

  constructor(limits = {}, world = {}) {
    this.limits = { ...DEFAULT_LIMITS, ...limits };
    Object.assign(this, world);
    simulations.push(this);
  }

  get ready() {
    return this.instances.filter(({ worker }) => worker?.state === 'ready');
  }

  wake() {
    this.lastWakeAt = this.now;
    const draining = this.instances.filter(({ drainOrderedAt }) => drainOrderedAt);
    const plan = planWake({ now: this.now, capacity: this.capacity, draining }, this.memory);
    this.capacity = plan.capacity;
    for (const id of plan.undrain) this.#find(id).drainOrderedAt = undefined;
    this.#launch();
  }

  deploy(image = 'good') {
    Object.assign(this, { image, revision: `${this.revision}'`, deployedAt: this.now });
  }

  /** A deploy that changes the launch template. One that changes `gpu` changes the task as well. */
  changeTemplate({ gpu = this.gpu } = {}) {
    if (gpu !== this.gpu) this.deploy(this.image);
    Object.assign(this, { gpu, template: this.template + 1 });
    for (const instance of this.instances)
      Object.assign(instance, { superseded: true, lacksGpu: gpu && !instance.gpu });
  }

  /** Returns the number of ready workers after each minute. */
  run(minutes) {
    return Array.from({ length: minutes }, () => {
      this.now += MINUTE;
      this.billedMinutes += this.instances.length;
      this.#rollOut();
      for (const instance of this.instances) this.#boot(instance);
      this.#work();
      this.#scale();
      this.#launch();
      return this.ready.length;
    });
  }

  #find(id) {
    return this.instances.find((instance) => instance.id === id);
  }

  #launch() {
    const isAllowed = () => !this.gpu || this.instances.filter(({ gpu }) => gpu).length < this.quota;
    while (this.instances.length < this.capacity && isAllowed()) {
      const instance = { id: `i-${++this.launches}`, gpu: this.gpu };
      this.#startTask(instance, this.bootMinutes);
      this.instances.push(instance);
    }
  }

  /** ECS stops the old task first, and then keeps trying to place one that needs a GPU on an instance with none. */
  #startTask(instance, minutes) {
    const { revision } = this;
    const image = instance.lacksGpu ? 'hangs' : this.image;
    Object.assign(instance, { revision, image, worker: undefined, readyAt: this.now + minutes * MINUTE });
  }

  /** A daemon service stops an old task only while half of the tasks, rounded up, stay healthy. */
  #rollOut() {
    const floor = this.limits.maxWorkers === 1 ? 0 : Math.ceil(this.instances.length / 2);
    for (const instance of this.instances.filter(({ revision }) => revision !== this.revision)) {
      const healthy = this.instances.filter(({ worker }) => worker).length;
      if (!instance.worker || healthy > floor) this.#startTask(instance, 2);
    }
  }

  #boot(instance) {
    if (instance.image === 'crashes' && instance.worker) this.#startTask(instance, 1);
    if (this.now < instance.readyAt || instance.image === 'hangs') return;
    instance.worker ??= { inFlight: 0, startedAt: this.now, lastActiveAt: this.now };
    const { worker, drainOrderedAt } = instance;
    worker.state = !drainOrderedAt ? 'ready' : worker.inFlight > 0 ? 'draining' : 'drained';
    worker.inFlight = 0;
  }

  #work() {
    const ready = this.ready.filter(({ image }) => image === 'good');
    for (const { worker } of ready) {
      const { requests, batch, shards } = this.backlog;
      worker.inFlight = this.load / ready.length;
      if (this.load + requests + batch + shards > 0) worker.lastActiveAt = this.now;
      this.backlog = { requests: 0, batch: 0, shards: Math.max(0, shards - SHARDS_A_MINUTE) };
    }
    if (this.load > 0 && this.ready.length === 0) this.wake();
  }

  #scale() {
    const outdated = this.stuckTask || this.instances.some(({ revision }) => revision !== this.revision);
    const plan = planFleet(
      {
        ...this,
        revision: `${this.revision} ${this.template}`,
        outdatedSince: outdated ? this.deployedAt : undefined,
      },
      this.memory,
      this.limits,
    );
    for (const { id, reason } of plan.end) {
      const instance = this.#find(id);
      const crashLoop = this.memory.instances[id]?.shortStarts >= 3;
      if (instance.worker?.inFlight > 0 && !crashLoop) throw new Error(`${id} was ended with work in hand`);
      this.instances.splice(this.instances.indexOf(instance), 1);
      this.ended.push({ reason, at: this.now });
    }
    if (plan.capacity < this.instances.length) throw new Error('EC2 was left to choose an instance to end');
    if (plan.capacity > this.limits.maxWorkers) throw new Error('The capacity is above the maximum');
    for (const id of plan.drain) this.#find(id).drainOrderedAt = this.now;
    for (const id of plan.undrain) this.#find(id).drainOrderedAt = undefined;
    for (const instance of plan.restart ? this.instances : []) {
      if (instance.revision === this.revision) continue;
      this.restarts++;
      this.#startTask(instance, 2);
    }
    this.overdueMinutes += Number(plan.deployOverdue);
    this.coldStarts.push(...plan.coldStartsSeconds);
    this.capacity = plan.capacity;
    this.memory = JSON.parse(JSON.stringify(plan.memory));
  }
}
