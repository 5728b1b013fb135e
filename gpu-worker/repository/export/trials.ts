/** Runs an export's trials through the real serving path, on the CPU, and says what came of them. */
import { kindOf, messageOf, quote, quoteAll } from '../../../contracts/errors.ts';
import type { ModelConfig } from '../../config/model-config.ts';
import { createLogger } from '../../platform/log.ts';
import { chooseSignature } from '../../servable/call.ts';
import type { Signature } from '../../tensor/signature.ts';
import type { NamedTensors } from '../../tensor/tensor.ts';
import { isConfigFile } from '../layout.ts';
import { openChosen } from '../open-model.ts';
import { localStore } from '../stores/local-store.ts';
import { type Answer, answersIn, compareAnswers, cosine, type Difference, worst } from './compare.ts';
import { NotExportable } from './exporter.ts';

export interface Answers {
  readonly signature: Signature;
  /** For each trial, its instances' answers, or why it was refused. */
  readonly trials: readonly (readonly Answer[] | Error)[];
}

/** One instance that the original has answered. */
interface Outcome extends Difference {
  readonly input: string;
  readonly expected: Answer;
  readonly actual: Answer;
}

/** `config` stands for all the version's settings, so a model.yaml in `directory` is passed over. */
export async function answerTrials(
  version: { readonly name: string; readonly directory: string; readonly config: ModelConfig },
  trials: readonly NamedTensors[],
): Promise<Answers> {
  const { name, directory: location } = version;
  const files = (await localStore.list(location)).filter(({ path }) => !isConfigFile(path));
  const model = { name, location, files: [], versions: [] };
  const config: ModelConfig = { ...version.config, device: 'cpu' };
  const log = createLogger({ format: 'text', level: 'silent' });
  const servable = await openChosen({ model, version: { version: 1, location, files }, config }, { log });
  try {
    const signature = chooseSignature(servable);
    const answers: (Answer[] | Error)[] = [];
    for (const inputs of trials) {
      const rows = inputs.values().next().value?.shape[0] ?? 1;
      try {
        answers.push(answersIn(await servable.infer({ signature, inputs }), signature, rows));
      } catch (error) {
        if (kindOf(error) !== 'invalid') throw error;
        answers.push(error as Error);
      }
    }
    return { signature, trials: answers };
  } finally {
    await servable.close();
  }
}

/** Throws unless the export takes what the original does, and answers alike. Gives a sentence for the report. */
export function checkExport(
  trials: readonly NamedTensors[],
  original: Answers,
  exported: Answers,
  tolerance: number,
): string {
  const inputsOf = ({ signature: { inputs, optionalInputs = [] } }: Answers): string[] =>
    [...inputs, ...optionalInputs].map(({ name }) => name);
  const lost = inputsOf(original).filter((name) => !inputsOf(exported).includes(name));
  if (lost.length > 0) throw new NotExportable(`The export would not take ${quoteAll(lost)}.`);

  const outcomes = outcomesOf(trials, original, exported, tolerance);
  const wrong = outcomes.find(({ distance, change }) => change !== undefined || distance > tolerance);
  if (wrong === undefined) {
    const within = formatDistance(worst(outcomes).distance);
    return `Its answers to ${outcomes.length} trial inputs are within ${within} of the original's.`;
  }
  const { input, distance, change } = wrong;
  const problem = change ?? `a number is off by ${formatDistance(distance)}, and ${tolerance} is allowed`;
  throw new NotExportable(`The export's answer to ${input} differs from the original's: ${problem}.`);
}

/** A sentence on how far quantizing has moved the answers. */
export function describeChange(
  trials: readonly NamedTensors[],
  original: Answers,
  quantized: Answers,
): string {
  const outcomes = outcomesOf(trials, original, quantized, 0);
  const start = `On ${outcomes.length} trial inputs,`;
  const distance = formatDistance(worst(outcomes).distance);
  const gives = original.signature.gives?.[0];
  if (gives === 'embedding') {
    const vectorOf = ({ embedding }: Answer): number[] => embedding as number[];
    const least = Math.min(
      ...outcomes.map(({ expected, actual }) => cosine(vectorOf(expected), vectorOf(actual))),
    );
    return `${start} the lowest cosine with the original's embedding is ${least.toFixed(5)}, and a value moves by up to ${distance}.`;
  }
  const changed = outcomes.filter(({ change }) => change !== undefined).length;
  const what = gives === 'classes' ? 'the best class changes' : 'a label, a span or a box changes';
  return `${start} a score moves by up to ${distance}${gives === 'score' ? '' : `, and ${what} for ${changed}`}.`;
}

/** A trial that the original refuses shows nothing. */
function outcomesOf(
  trials: readonly NamedTensors[],
  original: Answers,
  exported: Answers,
  tolerance: number,
): Outcome[] {
  const outcomes = trials.flatMap((inputs, trial) => {
    const [theirs = [], ours = []] = [original.trials[trial], exported.trials[trial]];
    if (theirs instanceof Error) return [];
    if (ours instanceof Error) throw new NotExportable(`The export refuses a trial: ${messageOf(ours)}`);
    return theirs.map((expected, row) => {
      const actual = ours[row] as Answer;
      const input = describeInput(inputs, row, original.signature);
      return { ...compareAnswers(expected, actual, tolerance), input, expected, actual };
    });
  });
  if (outcomes.length > 0) return outcomes;
  throw new NotExportable(`The original refuses every trial: ${messageOf(original.trials[0])}`);
}

function describeInput(inputs: NamedTensors, row: number, { takes }: Signature): string {
  if (takes !== 'text') return `a trial ${takes ?? 'row'}`;
  const texts = [...inputs.values()].map(({ data }) => Buffer.from(data[row] as Uint8Array).toString());
  return texts.map((text) => quote(text, 40)).join(' with ');
}

function formatDistance(distance: number): string {
  return distance === 0 || distance >= 0.001
    ? String(Number(distance.toPrecision(2)))
    : distance.toExponential(1);
}
