/** The command line's use of the checked export to ONNX: for a model that is pushed, and for one from the Hub that runs here. */
import { basename, join } from 'node:path';
import {
  type ExportedVersion,
  importExporter,
  importModelFiles,
  type ModelConfig,
  type StoredFile,
} from '../../gpu-worker/index.ts';
import { type FolderContent, linkFolder } from '../hub/link-folder.ts';
import { tell, terminalProgress } from '../terminal/output.ts';
import type { UploadPlan } from './upload.ts';

const { exportVersion } = await importExporter();
const { listWhole, readText, YAML_FILES } = await importModelFiles();

interface ExportRequest {
  readonly name: string;
  readonly config?: ModelConfig;
  readonly fromHub: boolean;
}

/** For a folder that `gatherModel` gave. The result has the same name. */
export async function exportFolder(folder: string): Promise<string> {
  const name = basename(folder);
  const { path, directory, files } = await runExport(folder, { name, fromHub: true });
  return path === 'unchanged' ? folder : linkFolder(name, linksTo(directory, files));
}

/** Gives the plan the export's files in place of the model's, or else the note that says why Python serves it. */
export async function planExport(plan: UploadPlan, request: ExportRequest): Promise<UploadPlan> {
  const { version, beside } = plan;
  const { location, filename } = version;
  // The folder may hold more than the version: the neighbours of a file that was named, or settings for all versions.
  const isShared = filename !== undefined || (beside.location === location && beside.files.length > 0);
  const folder = isShared ? await linkFolder('version', linksTo(location, version.files)) : location;
  const config = filename
    ? { ...request.config, load: { ...request.config?.load, filename } }
    : request.config;
  const { path, directory, files } = await runExport(folder, { ...request, config });

  if (path === 'onnx') return { ...plan, version: { version: version.version, location: directory, files } };
  const yaml = files.find((file) => YAML_FILES.includes(file.path))?.path;
  if (yaml === undefined) return plan;
  return { ...plan, written: { ...plan.written, [yaml]: await readText(join(directory, yaml)) } };
}

/** `files` are those of the result, and none if the model is of no kind that is exported. */
async function runExport(
  directory: string,
  request: ExportRequest,
): Promise<ExportedVersion & { readonly files: readonly StoredFile[] }> {
  const exported = await exportVersion({ ...request, directory, progress: terminalProgress });
  for (const line of exported.report) tell(line);
  return { ...exported, files: exported.path === 'unchanged' ? [] : await listWhole(exported.directory) };
}

function linksTo(folder: string, files: readonly StoredFile[]): FolderContent {
  return { links: new Map(files.map(({ path }) => [path, join(folder, path)])) };
}
