interface Waiting {
  readonly urgent: () => boolean;
  readonly start: () => void;
}

/**
 * Loads run one at a time, which leaves the other cores to the models that are serving and keeps the memory
 * budget exact. One that a caller is waiting for goes first.
 */
export class LoadQueue {
  private readonly waiting: Waiting[] = [];
  private running = false;

  async run<T>(load: () => Promise<T>, urgent: () => boolean): Promise<T> {
    if (this.running) await new Promise<void>((start) => this.waiting.push({ urgent, start }));
    this.running = true;
    try {
      return await load();
    } finally {
      const first = this.waiting.findIndex((entry) => entry.urgent());
      const [next] = this.waiting.splice(Math.max(first, 0), 1);
      this.running = next !== undefined;
      next?.start();
    }
  }
}
