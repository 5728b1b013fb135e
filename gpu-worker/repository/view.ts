/** The repository as one request sees it: whole, or narrowed to the scope of an API key. */
import { kindOf, TensorlaneError } from '../../contracts/errors.ts';
import { outOfScope, type Scope } from '../../contracts/http/scope.ts';
import type { Lease } from '../servable/lease.ts';
import type { Repository } from './repository.ts';
import { type ModelStatus, unknownModel } from './status.ts';

export interface RepositoryView
  extends Pick<Repository, 'acquire' | 'acquireNow' | 'status' | 'list' | 'loaded' | 'load' | 'unload'> {
  /** Behind a narrowed view, all the models. An ensemble's steps need not be in its caller's scope. */
  readonly whole?: RepositoryView;
}

/** A view that lends, lists and names only the models of `scope`. */
export function narrowedTo(scope: Scope, whole: RepositoryView): RepositoryView {
  const isOwn = ({ name }: { readonly name: string }): boolean => scope.includes(name);
  const list = (): ModelStatus[] => whole.list().filter(isOwn);
  const refuseControl = (): Promise<never> =>
    Promise.reject(new TensorlaneError('forbidden', 'An API key may not load or unload models.'));
  return {
    whole,
    list,
    loaded: () => whole.loaded().filter(isOwn),
    status: (name) => (isOwn({ name }) ? whole.status(name) : undefined),
    load: refuseControl,
    unload: refuseControl,
    acquireNow: (ref, signal) => (isOwn(ref) ? whole.acquireNow(ref, signal) : undefined),
    async acquire(ref, signal): Promise<Lease> {
      if (!isOwn(ref)) throw outOfScope(ref.name, scope);
      try {
        return await whole.acquire(ref, signal);
      } catch (error) {
        if (kindOf(error) !== 'not-found' || whole.status(ref.name) !== undefined) throw error;
        // The repository's own refusal lists every model.
        const names = list().map(({ name }) => name);
        throw unknownModel(ref, names);
      }
    },
  };
}
