/**
 * Guesses from the names of local files which hosts the first loads will need, and starts them. They then load their runtimes
 * while the serving process loads its own code. A wrong guess costs an idle process until the worker is ready.
 */
import { type Dirent, readdirSync } from 'node:fs';
import { basename, join } from 'node:path';
import type { HostProgram } from '../backends/host/host-process.ts';
import { startSpareHost } from '../backends/host/spare-hosts.ts';
import type { RepositorySettings } from '../repository/repository.ts';

/** Enough for a few models with their versions. The start of a larger repository is mostly its loads. */
const MAX_FOLDERS_READ = 32;

/** Fetches no runtime, and never fails: whatever stands in a host's way is for the load to report. */
export async function startLikelyHosts({ roots, models }: RepositorySettings): Promise<void> {
  const names = namesUnder([...roots, ...models.map(({ location }) => location)]);
  try {
    for await (const program of likelyHosts(names)) startSpareHost(program);
  } catch {
    // The load starts its own.
  }
}

async function* likelyHosts(names: readonly string[]): AsyncGenerator<HostProgram> {
  if (!names.some((name) => name.endsWith('.onnx'))) return;
  const { hasNvidiaDriver } = await import('../platform/gpu/driver.ts');
  const { hasOnnxRuntime } = await import('../platform/runtimes/onnx-runtime.ts');
  const { onnxHost } = await import('../backends/onnx/onnx-backend.ts');
  if (hasOnnxRuntime()) yield onnxHost(hasNvidiaDriver() ? 'gpu' : 'cpu');

  if (!names.includes('tokenizer.json')) return;
  const { hasTokenizers } = await import('../platform/runtimes/tokenizers.ts');
  const { tokenizerHost } = await import('../servable/processing/tokenizer.ts');
  if (hasTokenizers()) yield tokenizerHost();
}

/** The names of the locations themselves and of what is in them, the nearest first. */
function namesUnder(locations: readonly string[]): string[] {
  const names = locations.map((location) => basename(location));
  const folders = [...locations];
  for (const [index, folder] of folders.entries()) {
    if (index === MAX_FOLDERS_READ) break;
    for (const entry of entriesOf(folder)) {
      names.push(entry.name);
      if (entry.isDirectory() && !entry.name.startsWith('.')) folders.push(join(folder, entry.name));
    }
  }
  return names;
}

/** None for a file, an `s3://` URL, or a folder that cannot be read. */
function entriesOf(folder: string): Dirent[] {
  try {
    return readdirSync(folder, { withFileTypes: true });
  } catch {
    return [];
  }
}
