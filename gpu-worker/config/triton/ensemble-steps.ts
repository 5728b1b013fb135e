import { invalid, quote, quoteAll } from '../../../contracts/errors.ts';
import { MODEL_LIMITS } from '../../../contracts/limits.ts';
import type { ConfigMessage, EnsembleStep, StepMessage } from './triton-config.ts';

/** An ensemble's steps, each after those whose outputs it takes. Refuses wiring that could never finish. */
export function orderSteps(message: ConfigMessage, ensemble: string): EnsembleStep[] {
  const written = message.ensemble_scheduling?.step ?? [];
  if (written.length === 0 || written.length > MODEL_LIMITS.ensembleSteps) {
    throw invalid(
      `an ensemble has from 1 to ${MODEL_LIMITS.ensembleSteps} steps, but this one has ${written.length}`,
    );
  }
  const waiting = new Set(written.map((step) => readStep(step, ensemble)));
  const known = new Set(message.input?.map(({ name }) => name as string));
  const missing = (step: EnsembleStep): string[] =>
    Object.values(step.inputs).filter((name) => !known.has(name));

  const ordered: EnsembleStep[] = [];
  while (waiting.size > 0) {
    const step = [...waiting].find((each) => missing(each).length === 0);
    if (step === undefined) {
      const [stuck] = [...waiting] as [EnsembleStep];
      throw invalid(
        `the step for ${quote(stuck.model)} takes ${quoteAll(missing(stuck))}, which is neither an input of ` +
          'the ensemble nor the output of a step that can run before it',
      );
    }
    for (const name of Object.values(step.outputs)) {
      if (known.has(name)) throw invalid(`the ensemble's tensor ${quote(name)} has more than one source`);
      known.add(name);
    }
    waiting.delete(step);
    ordered.push(step);
  }

  for (const { name = '' } of message.output ?? []) {
    if (!known.has(name)) throw invalid(`output ${quote(name)} is in no step's output_map`);
  }
  return ordered;
}

function readStep(step: StepMessage, ensemble: string): EnsembleStep {
  const {
    model_name: model,
    model_version: version = -1,
    input_map: inputs = {},
    output_map: outputs = {},
  } = step;
  if (!model) throw invalid("a step must specify 'model_name'");
  if (model === ensemble) throw invalid('an ensemble cannot be one of its own steps');
  return { model, ...(version === -1 ? {} : { version }), inputs, outputs };
}
