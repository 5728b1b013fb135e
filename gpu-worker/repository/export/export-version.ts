/**
 * Turns a version's folder into the folder that is to be served. A model that Python would serve is exported to ONNX, and
 * the export is kept only if it answers as the original does.
 */
import { rm } from 'node:fs/promises';
import { messageOf, TensorlaneError, withFullStop } from '../../../contracts/errors.ts';
import { detectModel } from '../../backends/load-model.ts';
import { readTask } from '../../backends/python/hugging-face/repository.ts';
import { type ModelConfig, mergeConfigs } from '../../config/model-config.ts';
import type { Progress } from '../../platform/python/progress.ts';
import { TRITON_FILE } from '../layout.ts';
import { readYamlIn } from '../read-config.ts';
import { localStore } from '../stores/local-store.ts';
import { cached, type ExportedVersion, linkOriginal, type Version, writeYaml } from './export-folder.ts';
import { type Exporter, MODEL_FILE, NotExportable, type Original } from './exporter.ts';
import { huggingFaceExporter } from './hugging-face.ts';
import { recordForOwnGraph } from './own-steps.ts';
import { tableExporter } from './tables.ts';

const EXPORTERS: readonly Exporter[] = [huggingFaceExporter, tableExporter];

/** Where a repository on the Hub keeps a graph of its own. */
const HUB_GRAPH = 'onnx/model.onnx';

export interface ExportOptions {
  /** A version's folder on this machine. Nothing is written in it. */
  readonly directory: string;
  /** The model's name, for messages. */
  readonly name: string;
  /** From beside the versions, and from flags. A model.yaml in `directory` goes over it. */
  readonly config?: ModelConfig;
  /** Whether it was named as `hf://`. An ONNX model from anywhere else keeps its bare tensors. */
  readonly fromHub?: boolean;
  readonly progress: Progress;
}

/** The result is cached by the files and the settings. Rejects only if `precision: int8` cannot be had. */
export async function exportVersion(options: ExportOptions): Promise<ExportedVersion> {
  const { directory, name, progress, fromHub } = options;
  const files = (await localStore.list(directory)).filter(({ path }) => !path.endsWith('/'));
  const config = mergeConfigs(options.config, await readYamlIn({ version: 1, location: directory, files }));
  const version: Version = { directory, name, progress, config, files };
  const unchanged: ExportedVersion = { path: 'unchanged', directory, report: [] };
  if (config.exported && (config.exported.int8 || !config.quantize)) return unchanged;

  const has = (wanted: string): boolean => files.some(({ path }) => path === wanted);
  const candidate = detectModel(files, config.load);
  // A config.pbtxt describes the model as it is.
  if (candidate !== undefined && !config.triton && !has(TRITON_FILE)) {
    const original = { directory, config, candidate };
    for (const exporter of EXPORTERS) {
      if (await exporter.takes(original).catch(() => false))
        return exportOrFallBack(version, original, exporter);
    }
  }
  if (config.quantize)
    throw noInt8('It is not a model that is exported to ONNX. If it comes in an int8 file, name that file.');
  if (candidate?.backend === 'onnx' && fromHub) return withOwnSteps(version, candidate.path);
  return candidate === undefined && has(HUB_GRAPH) ? withOwnSteps(version, HUB_GRAPH) : unchanged;
}

async function exportOrFallBack(
  version: Version,
  original: Original,
  exporter: Exporter,
): Promise<ExportedVersion> {
  const fallBack = (folder: string, reason: string): Promise<void> => {
    const sentence = withFullStop(reason.trim());
    if (version.config.quantize) throw noInt8(sentence);
    return linkOriginal(version, folder, { note: `Python serves it, with no export to ONNX. ${sentence}` });
  };
  const withReason = (reason: string): Promise<ExportedVersion> =>
    cached(version, reason, (folder) => fallBack(folder, reason));

  const obstacle =
    version.config.export === false ? 'The export is turned off.' : exporter.obstacle?.(original);
  if (obstacle !== undefined) return withReason(obstacle);
  try {
    return await cached(version, 'export', async (folder) => {
      // Imported here, since it brings all that loads a model, which an export that is cached does without.
      const { exportChecked } = await import('./checked-export.ts');
      try {
        const record = await exportChecked(version, original, exporter, folder);
        await writeYaml(version, folder, record, MODEL_FILE);
      } catch (error) {
        if (!(error instanceof NotExportable)) throw error;
        await rm(folder, { recursive: true, force: true });
        await fallBack(folder, error.message);
      }
    });
  } catch (error) {
    if (error instanceof NoInt8) throw error;
    // What stood in the way may pass, as when PyTorch could not be fetched, so the next call tries again.
    return withReason(`It could not be tried on this machine: ${messageOf(error)}`);
  }
}

function withOwnSteps(version: Version, graph: string): Promise<ExportedVersion> {
  return cached(version, 'steps', async (folder) => {
    const task = await readTask(version.directory, version.config).catch(() => undefined);
    await linkOriginal(version, folder, await recordForOwnGraph(task, version.directory), graph);
  });
}

class NoInt8 extends TensorlaneError {}

function noInt8(reason: string): NoInt8 {
  return new NoInt8(
    'precondition',
    `precision is int8, which needs an export to ONNX. ${reason} Or remove the setting.`,
  );
}
