/** Exports a model, compares the export with the original, and quantizes it if asked to. */
import { mkdir } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { formatBytes, kindOf, messageOf } from '../../../contracts/errors.ts';
import type { ExportRecord, ModelConfig } from '../../config/model-config.ts';
import { stepSettings } from '../../config/processing-config.ts';
import { createLogger } from '../../platform/log.ts';
import { openEnvironment } from '../../platform/python/environment.ts';
import { step } from '../../platform/python/progress.ts';
import { localStore } from '../stores/local-store.ts';
import { totalBytes } from '../stores/store.ts';
import type { Version } from './export-folder.ts';
import {
  type Exporter,
  type ExportJob,
  MODEL_FILE,
  NotExportable,
  type Original,
  runInPython,
} from './exporter.ts';
import { answerTrials, checkExport, describeChange } from './trials.ts';

/** Writes the export into `target`, and compares it with the original. Throws `NotExportable` if they differ. */
export async function exportChecked(
  { name, progress }: Version,
  original: Original,
  exporter: Exporter,
  target: string,
): Promise<ExportRecord> {
  const { directory, config, candidate } = original;
  // The cache gives a folder inside a draft, which it removes afterwards.
  const scratch = join(dirname(target), 'scratch');
  await Promise.all([mkdir(target), mkdir(scratch)]);
  const log = createLogger({ format: 'text', level: 'warn' });
  const needs = (await candidate.pythonNeeds?.(directory, { ...config.load, log })) ?? {
    requirements: [],
    defaults: [],
  };
  const environment = await openEnvironment(needs, { directory, device: 'cpu', log });
  try {
    const python: ExportJob['python'] = (module, request) =>
      runInPython(environment, scratch, module, request);
    const {
      steps,
      trials,
      trialSteps = {},
      tolerance,
    } = await step(progress, `Exporting ${name} to ONNX`, () =>
      exporter.convert({ ...original, target, scratch, python }),
    );

    const silent = createLogger({ format: 'text', level: 'silent' });
    const settings: ModelConfig = { ...config, ...stepSettings(trialSteps, config) };
    const ofExport = {
      ...settings,
      exported: { note: '', steps },
      load: { ...config.load, filename: MODEL_FILE },
    };
    const tryExport = (): ReturnType<typeof answerTrials> =>
      answerTrials({ name, directory: target, config: ofExport }, trials, silent).catch(blame('The export'));
    const { expected, verdict } = await step(progress, 'Comparing the export with the original', async () => {
      const actual = await tryExport();
      const expected = await answerTrials({ name, directory, config: settings }, trials, silent).catch(
        blame('The original'),
      );
      return { expected, verdict: checkExport(trials, expected, actual, tolerance) };
    });
    if (!config.quantize) return { note: `Exported to ONNX, so it runs with no Python. ${verdict}`, steps };

    const sizeOf = async (): Promise<string> => formatBytes(totalBytes(await localStore.list(target)));
    const before = await sizeOf();
    const { convolutions } = await step(progress, 'Quantizing it to int8', () =>
      python<{ convolutions: number }>('quantize', { target }),
    );
    const sentences = [
      `Exported to ONNX, so it runs with no Python, and quantized to int8, from ${before} to ${await sizeOf()}.`,
      describeChange(trials, expected, await tryExport()),
      ...(convolutions > 1
        ? ['Its convolutions are smaller and no faster, since they still compute in float32.']
        : []),
    ];
    return { note: sentences.join(' '), int8: true, steps };
  } finally {
    environment.release();
  }
}

/** A model that is refused will be refused again. Any other failure may be this machine's. */
function blame(subject: string): (error: unknown) => never {
  return (error) => {
    const isRefusal = ['invalid', 'precondition', 'unsupported'].includes(kindOf(error));
    throw isRefusal ? new NotExportable(`${subject} fails to load or run: ${messageOf(error)}`) : error;
  };
}
