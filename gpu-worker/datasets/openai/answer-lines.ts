/** Answers the lines of a file in OpenAI's batch format, as the live routes would, but behind live requests. */
import { httpStatusOf, kindOf } from '../../../contracts/errors.ts';
import { openAiErrorOf } from '../../../contracts/http/openai.ts';
import type { Caller } from '../../protocols/openai/answer.ts';
import type { Servable } from '../../servable/servable.ts';
import type { BatchRequest, BatchResponse, InputRecord } from '../records.ts';
import { type Predictions, type Scoring, whileBusy } from '../scoring/run-records.ts';

/** Runs where the servable is, since a route needs more of it than another thread has. */
export async function answerLine(
  servable: Servable,
  { url, body }: BatchRequest,
  signal?: AbortSignal,
): Promise<BatchResponse> {
  const { answerBatchLine } = await import('../../protocols/openai/operations.ts');
  const priority = 'background';
  // Where one of a line's several sequences fails, the others must stop.
  const answered = new AbortController();
  const unwanted = AbortSignal.any([answered.signal, ...(signal ? [signal] : [])]);
  const caller: Caller = {
    servable,
    infer: (call) => servable.infer({ ...call, priority, signal: unwanted }),
    generate: (request) => servable.generate({ ...request, priority }, unwanted),
  };
  try {
    return await answerBatchLine(caller, url, body);
  } catch (error) {
    // An engine may fail on one odd request. One that cannot run at all is `unavailable`, which ends the shard.
    if (servable.model.kind !== 'generator' || kindOf(error) !== 'internal') throw error;
    return { status: httpStatusOf(error), body: openAiErrorOf(error) };
  } finally {
    answered.abort();
  }
}

/** Each record ends with its response, and also with a failure if that is an error. */
export async function answerLines(records: readonly InputRecord[], scoring: Scoring): Promise<Predictions> {
  const { servable, signal } = scoring;
  const predictions: Predictions = new Map();
  async function answer(record: InputRecord): Promise<void> {
    const { batchLine } = record;
    if (batchLine?.request === undefined) return;
    const { request } = batchLine;
    batchLine.response = await whileBusy(() => servable.answerLine(request, signal), signal);
    if (batchLine.response.status === 200) predictions.set(record, { outputs: new Map(), row: 0 });
    else record.failure = { message: `The request got status ${batchLine.response.status}.` };
  }
  await Promise.all(records.map(answer));
  return predictions;
}
