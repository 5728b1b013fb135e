import type { Servable } from '../../servable/servable.ts';

/** As much of a model as scoring needs. All but `infer` is plain data, so another thread can have a copy. */
export type ScoringModel = Pick<Servable, 'name' | 'version' | 'config' | 'signatures' | 'batched' | 'infer'>;
