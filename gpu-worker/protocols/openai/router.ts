import { invalid, kindOf, messageOf, quote } from '../../../contracts/errors.ts';
import { isForm, isStrippedByCurl } from '../../../contracts/http/bodies.ts';
import {
  isOpenAiRequest,
  OpenAiRefusal,
  type OpenAiRoute,
  openAiErrorOf,
  openAiTargetOf,
} from '../../../contracts/http/openai.ts';
import {
  cameFrom,
  describeChoice,
  findByRepository,
  type ModelChoice,
  modelField,
  modelList,
  namesRepository,
  parseJsonBody,
  parseModelField,
  unknownModel,
} from '../../../contracts/http/openai-model.ts';
import { MODEL_PARAMETER } from '../../../contracts/http/sagemaker.ts';
import type { RepositoryView } from '../../repository/view.ts';
import type { Lease } from '../../servable/lease.ts';
import {
  errorReply,
  type HttpReply,
  type HttpRequest,
  jsonReply,
  modelReply,
  type Router,
} from '../../transport/http/exchange.ts';
import { readFormFields } from '../../transport/http/form.ts';
import { answerRoute } from './operations.ts';
import { formFields } from './transcriptions.ts';

const CURL_REMEDY = 'The body looks like a file sent with "curl -d", which drops bytes. Use --data-binary.';

/** An error in the form that its request's caller reads. */
export function errorReplyTo(request: HttpRequest, error: unknown): HttpReply {
  if (isOpenAiRequest(request)) return errorReply(error, openAiErrorOf(error));
  const isStripped =
    kindOf(error) === 'invalid' && isStrippedByCurl(request.body, request.headers['content-type']);
  return errorReply(isStripped ? invalid(`${CURL_REMEDY} ${messageOf(error)}`) : error);
}

/** OpenAI's API, and the rerank route beside it. */
export function openAiRouter(repository: RepositoryView): Router {
  const names = (): string[] => repository.list().map(({ name }) => name);

  /** `resolved` is the model that the gateway took the request to be for. No other may answer it. */
  function choose(model: string, resolved: string | null = null): ModelChoice {
    const choice = parseModelField(
      model,
      (text) => text === resolved || repository.status(text) !== undefined,
    );
    if (resolved === null) {
      return namesRepository(choice.name)
        ? { ...choice, name: findByRepository(choice.name, repository.list()) }
        : choice;
    }
    // The gateway may know where a model came from before this worker does.
    const { source } = repository.status(resolved) ?? {};
    const mayBeIt = namesRepository(choice.name) && (source === undefined || cameFrom(source, choice.name));
    if (choice.name === resolved || mayBeIt) return { ...choice, name: resolved };
    const message = `"model" is ${quote(model)}, but the request was accepted for the model ${quote(resolved)}.`;
    throw new OpenAiRefusal('invalid_value', 'model', message);
  }

  function acquire(choice: ModelChoice, signal: AbortSignal): Promise<Lease> {
    return repository.acquire(choice, signal).catch((error: unknown) => {
      const isUnknown = kindOf(error) === 'not-found' && repository.status(choice.name) === undefined;
      throw isUnknown ? unknownModel(choice.name, names()) : error;
    });
  }

  async function run(request: HttpRequest, route: OpenAiRoute): Promise<HttpReply> {
    const { headers, body, query, signal } = request;
    const type = headers['content-type'] ?? '';
    const isUpload = route === 'transcriptions' && isForm(type);
    const fields = isUpload ? formFields(await readFormFields(body, type)) : parseJsonBody(body);
    const choice = choose(modelField(fields), new URLSearchParams(query).get(MODEL_PARAMETER));
    return (await acquire(choice, signal)).answer(async (lease) => {
      const { contentType, body: answer } = await answerRoute(lease, route, fields);
      return modelReply(lease.servable.version, answer, contentType);
    }, request);
  }

  function describe(model: string): HttpReply {
    const choice = choose(model);
    const status = repository.status(choice.name);
    if (status === undefined) throw unknownModel(choice.name, names());
    return jsonReply(describeChoice(choice, status));
  }

  return (request) => {
    if (!isOpenAiRequest(request)) return undefined;
    const target = openAiTargetOf(request);
    if (target.kind === 'run') return run(request, target.route);
    return target.kind === 'list' ? jsonReply(modelList(names())) : describe(target.model);
  };
}
