import { messageOf, quote, quoteAll, TensorlaneError } from '../../contracts/errors.ts';
import { type ModelConfig, mergeConfigs } from '../config/model-config.ts';
import type { Servable } from '../servable/servable.ts';
import type { ModelStatus } from './catalog.ts';
import { stepsOf } from './read-config.ts';
import { type ModelHost, ServedModel } from './served-model.ts';
import type { Sighting } from './watcher.ts';

/** Among more models than this, each waits for its first call, so that a worker is ready soon after it starts. */
const MAX_PRELOADED_MODELS = 50;

/** Every model that a worker knows, and which of them it is asked to serve. */
export class ModelTable {
  readonly models = new Map<string, ServedModel>();
  private sightings = new Map<string, Sighting>();
  /** Under explicit control, the models asked for, each with the settings that came with the request. */
  private readonly requested: Map<string, ModelConfig | undefined> | undefined;
  private readonly closing = new Set<Promise<void>>();
  private readonly listeners = new Set<(name: string) => void>();
  private readonly host: ModelHost;

  constructor(host: Omit<ModelHost, 'onChange'>, explicit?: readonly string[]) {
    this.host = { ...host, onChange: (name) => queueMicrotask(() => this.announce(name)) };
    this.requested = explicit && new Map(explicit.map((name) => [name, undefined]));
  }

  /** Makes the table match what the stores hold. */
  apply(sightings: readonly Sighting[]): void {
    this.sightings = new Map(sightings.map((sighting) => [sighting.found.name, sighting]));
    for (const name of this.models.keys()) if (!this.sightings.has(name)) this.remove(name);
    if (sightings.length > 0 && this.requested?.delete('*')) {
      for (const name of this.sightings.keys()) this.requested.set(name, undefined);
    }
    for (const name of this.requested?.keys() ?? []) {
      // A name added here is visited in its turn, which brings in the steps of steps.
      for (const step of this.stepsOf(name))
        if (!this.requested?.has(step)) this.requested?.set(step, undefined);
    }

    const preload = this.requested !== undefined || sightings.length <= MAX_PRELOADED_MODELS;
    for (const [name, { found, problem }] of this.sightings) {
      const model = this.models.get(name) ?? new ServedModel(found, this.host);
      this.models.set(name, model);
      const ring = this.ringFrom(name);
      const config = ring ? undefined : this.configOf(name);
      const enabled = this.requested?.has(name) ?? true;
      model.update({ found, config, problem: config ? undefined : (ring ?? problem), enabled, preload });
    }
    // Pinned models claim their memory first, and ensembles find their steps already planned.
    const rank = (model: ServedModel): number =>
      this.stepsOf(model.name).length > 0 ? 2 : model.pinned ? 0 : 1;
    for (const model of [...this.models.values()].sort((a, b) => rank(a) - rank(b))) model.reconcile();
  }

  /** Under explicit control, asks for a model with `{config}`, or gives it up with nothing. */
  request(name: string, request?: { readonly config?: ModelConfig }): ServedModel {
    if (this.requested === undefined) {
      const message = 'explicit model load / unload is not allowed unless --model-control-mode is explicit.';
      throw new TensorlaneError('unavailable', message);
    }
    const model = this.models.get(name);
    if (model === undefined) {
      const known = `Known models: ${quoteAll(this.models.keys(), 20)}.`;
      throw new TensorlaneError('not-found', `Model ${quote(name)} is not in the repository. ${known}`);
    }
    if (request === undefined) this.requested.delete(name);
    else this.requested.set(name, request.config);
    this.apply([...this.sightings.values()]);
    return model;
  }

  list(): ModelStatus[] {
    return [...this.models.values()].map(({ status }) => status).sort((a, b) => (a.name < b.name ? -1 : 1));
  }

  loaded(): Servable[] {
    return [...this.models.values()].flatMap((model) => model.loaded());
  }

  onChange(listener: (name: string) => void): () => void {
    this.listeners.add(listener);
    return () => this.listeners.delete(listener);
  }

  async loadsEnded(): Promise<void> {
    for (const model of [...this.models.values()]) await model.versions.loadsEnded();
  }

  /** Frees every model. Listeners are not told, since nothing has changed in the stores. */
  async close(): Promise<void> {
    this.listeners.clear();
    for (const name of this.models.keys()) this.remove(name);
    await Promise.all(this.closing);
  }

  private remove(name: string): void {
    const closed = this.models.get(name)?.close() ?? Promise.resolve();
    this.models.delete(name);
    this.closing.add(closed);
    void closed.then(() => this.closing.delete(closed));
    this.host.onChange(name);
  }

  private configOf(name: string): ModelConfig | undefined {
    const sent = this.requested?.get(name);
    return sent ? mergeConfigs(sent) : this.sightings.get(name)?.config;
  }

  private stepsOf(name: string): string[] {
    return stepsOf(this.configOf(name) ?? {}) ?? [];
  }

  /** Ensembles that call one another in a ring would each wait for the next to load. */
  private ringFrom(name: string): string | undefined {
    const reached = new Set(this.stepsOf(name));
    for (const step of reached) for (const next of this.stepsOf(step)) reached.add(next);
    return reached.has(name) ? `Its steps lead back to itself, through ${quoteAll(reached, 10)}.` : undefined;
  }

  private announce(name: string): void {
    const arrived = this.models.get(name)?.status.versions.some(({ state }) => state === 'available');
    for (const model of arrived ? this.models.values() : []) {
      if (this.stepsOf(model.name).includes(name) && model.shortfall) model.wake();
    }
    for (const listener of this.listeners) {
      try {
        listener(name);
      } catch (error) {
        this.host.log.error(`A listener failed on a change of ${name}: ${messageOf(error)}`);
      }
    }
  }
}
