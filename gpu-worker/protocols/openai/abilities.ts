/** Which of OpenAI's routes a version answers. That follows from what it takes and gives, however it was set up. */
import { quote } from '../../../contracts/errors.ts';
import { OPENAI_PATHS, OpenAiRefusal, type OpenAiRoute } from '../../../contracts/http/openai.ts';
import { modelPath } from '../../../contracts/openapi/model-docs.ts';
import { taskOf } from '../../../contracts/tasks.ts';
import { defaultSignature } from '../../servable/call.ts';
import type { Servable } from '../../servable/servable.ts';
import { defaultOf } from '../../tensor/defaults.ts';
import { isFloat } from '../../tensor/dtype.ts';
import type { Signature, TensorSpec } from '../../tensor/signature.ts';

/** How a route calls a tensor model: the inputs that take its texts or its file, and the output that it reads. */
export interface Binding {
  readonly signature: Signature;
  readonly inputs: readonly string[];
  readonly output: string;
}

type TensorRoute = Exclude<OpenAiRoute, 'chat' | 'completions'>;

/** By route, how many strings a row has, and the output that answers, if the signature has one. */
const BINDINGS: Readonly<
  Record<TensorRoute, { strings: number; outputOf(signature: Signature): TensorSpec | undefined }>
> = {
  embeddings: {
    strings: 1,
    outputOf: ({ takes = 'text', outputs, parsesExamples }) =>
      (takes === 'text' || takes === 'json') && !parsesExamples
        ? outputs.find(({ name, dtype }) => name === 'embedding' && isFloat(dtype))
        : undefined,
  },
  rerank: {
    strings: 2,
    outputOf: (signature) => {
      const floats = signature.outputs.filter(({ dtype }) => isFloat(dtype));
      const [scores, other] = floats;
      const width = scores?.shape?.slice(1).find((size) => size > 1);
      const givesOneScore = other === undefined && width === undefined && (scores?.shape?.length ?? 0) <= 2;
      return taskOf(signature) === 'text-ranking' && givesOneScore ? scores : undefined;
    },
  },
  transcriptions: {
    strings: 1,
    outputOf: ({ gives, outputs }) =>
      gives?.includes('transcript') ? outputs.find(({ name }) => name === 'transcript') : undefined,
  },
};

const NEEDS: Readonly<Record<OpenAiRoute, string>> = {
  chat: 'a text generator with a chat template',
  completions: 'a text generator',
  embeddings: 'a model that turns text into a vector, as "text" and "embedding" in model.yaml make one',
  rerank: 'a model that gives a pair of texts one score, as "text: {pair: true}" in model.yaml makes one',
  transcriptions: 'a model that turns speech into text',
};

export function bindingOf(servable: Servable, route: TensorRoute): Binding | undefined {
  const signature = servable.model.kind === 'tensor' ? defaultSignature(servable) : undefined;
  if (signature === undefined) return undefined;
  const { strings, outputOf } = BINDINGS[route];
  const output = outputOf(signature);
  const isNeeded = (spec: TensorSpec): boolean =>
    spec.defaultValue === undefined && defaultOf(servable.config.defaults, spec)?.instance() === undefined;
  // The texts are the first inputs, and any further one must have a default.
  const [given, others] = [signature.inputs.slice(0, strings), signature.inputs.slice(strings)];
  const fits = given.length === strings && given.every(({ dtype }) => dtype === 'string');
  if (output === undefined || !fits || others.some(isNeeded)) return undefined;
  return { signature, inputs: given.map(({ name }) => name), output: output.name };
}

/** The most usual route comes first. Gives nothing for a model that has none. */
export function openAiRoutesOf(servable: Servable): OpenAiRoute[] | undefined {
  const { model } = servable;
  if (model.kind === 'generator') return model.chats === false ? ['completions'] : ['chat', 'completions'];
  const routes = (Object.keys(BINDINGS) as TensorRoute[]).filter((route) => bindingOf(servable, route));
  return routes.length > 0 ? routes : undefined;
}

/** For a message, the routes to call instead. */
export function whereToCall(servable: Servable): string {
  const paths = openAiRoutesOf(servable)?.map((route) => OPENAI_PATHS[route]);
  return `Call it at ${paths?.join(' or ') ?? `${modelPath(servable.name)}:predict`}.`;
}

export function requireRoute(servable: Servable, route: OpenAiRoute): void {
  if (openAiRoutesOf(servable)?.includes(route)) return;
  const problem = `Model ${quote(servable.name)} cannot answer ${OPENAI_PATHS[route]}, which needs ${NEEDS[route]}.`;
  throw new OpenAiRefusal('model_not_supported', 'model', `${problem} ${whereToCall(servable)}`);
}
