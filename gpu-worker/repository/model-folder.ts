/**
 * A model's folder as Triton shows it to a model's own code: the version under its number, and the files that lie beside
 * the versions. A download or a push has these in separate places, so the folder is made of links.
 */
import { mkdir, mkdtemp, rm, symlink } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import { type FoundModel, modelIn } from './layout.ts';
import type { DiskCache, LocalCopy } from './stores/disk-cache.ts';
import { storeOf } from './stores/open-store.ts';

export interface FolderParts {
  readonly model: FoundModel;
  readonly version: { readonly version: number };
  /** The version's files on this machine. */
  readonly directory: string;
  /** A folder whose files count as lying beside the versions, ahead of those that do. */
  readonly overlay?: string;
  /** Told of each file beside the versions, since the code may read any of them. */
  readonly onRead?: (path: string) => void;
  readonly cache: DiskCache;
}

export class ModelFolder {
  private readonly parts: FolderParts;
  private readonly copies: LocalCopy[] = [];
  private links: string | undefined;
  private opened: Promise<string> | undefined;

  constructor(parts: FolderParts) {
    this.parts = parts;
  }

  /** Nothing is fetched until a backend asks for the path. */
  path(): Promise<string> {
    this.opened ??= this.open();
    return this.opened;
  }

  async release(): Promise<void> {
    if (this.links !== undefined) await rm(this.links, { recursive: true, force: true });
    for (const copy of this.copies.splice(0)) copy.release();
  }

  private async open(): Promise<string> {
    const { model, version, directory, overlay, onRead, cache } = this.parts;
    const number = String(version.version);
    const over = overlay && modelIn(model.name, overlay, await (await storeOf(overlay)).list(overlay));
    const sources = over ? [model, over] : [model];
    for (const { path } of sources.flatMap(({ files }) => files)) onRead?.(path);
    if (!over && join(model.location, number) === directory) return model.location;

    const targets = new Map<string, string>();
    for (const { location, files } of sources.filter(({ files }) => files.length > 0)) {
      const copy = await (await storeOf(location)).checkOut(location, files, cache);
      this.copies.push(copy);
      for (const { path } of files) targets.set(path, join(copy.directory, path));
    }
    this.links = await mkdtemp(join(tmpdir(), 'tensorlane-model-'));
    const folder = join(this.links, model.name);
    for (const [path, target] of targets.set(number, directory)) {
      await mkdir(dirname(join(folder, path)), { recursive: true });
      await symlink(target, join(folder, path));
    }
    return folder;
  }
}
