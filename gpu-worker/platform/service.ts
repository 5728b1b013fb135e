/** A running part of the worker. */
export interface Service {
  /** Takes no new work, and resolves once the work in hand is finished or given back. */
  stop(): Promise<void>;
}
