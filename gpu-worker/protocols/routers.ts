/** The routers of every REST protocol, in the order in which a request tries them. */
import { quote, TensorlaneError } from '../../contracts/errors.ts';
import { readScope, SCOPE_HEADER } from '../../contracts/http/scope.ts';
import { narrowedTo, type RepositoryView } from '../repository/view.ts';
import type { Router } from '../transport/http/exchange.ts';
import { docsRouter } from './docs/router.ts';
import { openInferenceRouter } from './open-inference/rest.ts';
import { openAiRouter } from './openai/router.ts';
import { type SageMakerContext, sageMakerRouter } from './sagemaker/invocations.ts';
import { type Answer, answerFrom, tfServingRouter } from './tf-serving/rest.ts';

/** The routers of so many scopes are kept. To make them takes 12 µs, a fifth of what a small request does. */
const MAX_KEPT_SCOPES = 256;

export interface RouterContext extends SageMakerContext {
  readonly answer: Answer;
  /** The health and metrics routes. */
  readonly operations: Router;
}

export function restRouters(repository: RepositoryView, context: RouterContext): Router[] {
  return [scopeRouter(repository, context), ...routersOver(repository, context)];
}

function routersOver(view: RepositoryView, context: RouterContext): Router[] {
  const { answer, operations, metrics } = context;
  return [
    openAiRouter(view),
    tfServingRouter(view, answer, metrics),
    operations,
    openInferenceRouter(view, metrics),
    sageMakerRouter(view, answer, context),
    docsRouter(view),
  ];
}

/**
 * Takes every request that came with an API key's scope, and gives it routers that can reach only the key's models.
 * So the scope holds for whichever model a protocol resolves. The metrics, which name every model, are left out.
 */
function scopeRouter(repository: RepositoryView, context: RouterContext): Router {
  const kept = new Map<string, Router[]>();

  function makeRouters(scope: string): Router[] {
    const view = narrowedTo(readScope(scope), repository);
    const routers = routersOver(view, { ...context, answer: answerFrom(view), operations: () => undefined });
    if (kept.size === MAX_KEPT_SCOPES) kept.clear();
    kept.set(scope, routers);
    return routers;
  }

  return (request) => {
    const header = request.headers[SCOPE_HEADER];
    if (header === undefined) return undefined;
    const scope = String(header);
    for (const router of kept.get(scope) ?? makeRouters(scope)) {
      const reply = router(request);
      if (reply !== undefined) return reply;
    }
    throw new TensorlaneError('not-found', `Nothing is at ${quote(request.path, 200)} for an API key.`);
  };
}
