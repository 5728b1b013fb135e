/**
 * Downloads into the Hub's standard cache, which Python's libraries share. In a repository's folder there, `blobs/` holds each
 * file under its hash, `snapshots/COMMIT/` holds links to them, and `refs/` says which commit each branch was at.
 *
 * The client's own `downloadFileToCacheDir` does not resume, check a hash or report progress.
 */
import { createHash, randomUUID } from 'node:crypto';
import { createReadStream, createWriteStream, existsSync, statSync } from 'node:fs';
import { mkdir, readFile, rename, rm, symlink, writeFile } from 'node:fs/promises';
import { dirname, join, relative, resolve } from 'node:path';
import { pipeline } from 'node:stream/promises';
import { setTimeout as sleep } from 'node:timers/promises';
import { getHFHubCachePath, getRepoFolderName } from '@huggingface/hub';
import pLimit from 'p-limit';
import { formatBytes, kindOf, messageOf, quote, TensorlaneError } from '../../contracts/errors.ts';
import { formatHubReference, type HubReference } from '../../contracts/hub-reference.ts';
import { cachePath } from '../../contracts/installation.ts';
import { importLocks, importModelFiles } from '../../gpu-worker/index.ts';
import { tell } from '../terminal/output.ts';
import { startProgress } from '../terminal/progress.ts';
import type { HubRepository } from './choose-files.ts';
import { COMMIT, HubClient, type HubFile } from './client.ts';

const FILES_AT_ONCE = 4;
/** Tries in a row that may bring no byte of a file. */
const MAX_FRUITLESS_TRIES = 3;
const RETRY_MS = 500;

/** The repository at the commit that `reference` means. With `offline`, or with the Hub out of reach, the cache answers. */
export async function openHubRepository(
  reference: HubReference,
  offline: boolean = /^(1|on|yes|true)$/i.test(process.env.HF_HUB_OFFLINE ?? ''),
): Promise<HubRepository> {
  const { repository, revision = 'main' } = reference;
  const cache = resolve(getHFHubCachePath(), getRepoFolderName({ type: 'model', name: repository }));
  const client = await HubClient.open(repository);
  const notCached = (what: string): TensorlaneError =>
    new TensorlaneError('not-found', `HF_HUB_OFFLINE is set, and ${cache} does not hold ${what}.`);

  const cached = await cachedCommit(cache, revision);
  if (offline && cached === undefined) throw notCached(formatHubReference(reference));
  const { commit, files } =
    offline && cached !== undefined
      ? await fromCache(repository, cached)
      : await fromHub(client, repository, revision).catch((error) => {
          if (kindOf(error) !== 'unavailable' || cached === undefined) throw error;
          tell(
            `warning: ${messageOf(error)} Using the cached commit ${cached.slice(0, 7)} of ${repository}.`,
          );
          return fromCache(repository, cached);
        });
  const folder = join(cache, 'snapshots', commit);
  const source = { repository, revision: commit };
  if (files === undefined) {
    tell(`warning: another program cached ${repository}, and any file that it left out is missing here too.`);
    const { listWhole } = await importModelFiles();
    return { source, folder, files: await listWhole(folder), fetch: async () => {} };
  }

  return {
    source,
    folder,
    files,
    async fetch(paths) {
      const isMissing = (file: HubFile): boolean => sizeOf(join(folder, file.path)) !== file.sizeBytes;
      const missing = files.filter((file) => paths.includes(file.path) && isMissing(file));
      if (missing[0] === undefined) return;
      if (offline) throw notCached(quote(missing[0].path, 200));
      const { exclusively } = await importLocks();
      const waiting = (): void => tell(`Waiting for another download of ${repository}`);
      const name = `hub-${createHash('sha256').update(cache).digest('hex')}`;
      await exclusively(name, { info: waiting, warn: tell }, () =>
        downloadAll(missing.filter(isMissing), { client, repository, cache, commit }),
      );
    },
    async remember() {
      if (commit === revision || commit === cached) return;
      await replace(join(cache, 'refs', revision), (draft) => writeFile(draft, commit));
    },
  };
}

/** The commit that `revision` meant when it was last downloaded. */
async function cachedCommit(cache: string, revision: string): Promise<string | undefined> {
  const readRef = (): Promise<string> => readFile(join(cache, 'refs', revision), 'utf8').catch(() => '');
  const commit = COMMIT.test(revision) ? revision : (await readRef()).trim();
  return COMMIT.test(commit) && existsSync(join(cache, 'snapshots', commit)) ? commit : undefined;
}

interface Listing {
  readonly commit: string;
  /** Absent if the Hub was never asked. A snapshot alone does not show whether it is whole. */
  readonly files?: readonly HubFile[];
}

function listingPath(repository: string, commit: string): string {
  return cachePath('hub', 'listings', repository, `${commit}.json`);
}

async function fromCache(repository: string, commit: string): Promise<Listing> {
  return {
    commit,
    files: await readFile(listingPath(repository, commit), 'utf8').then(JSON.parse, () => undefined),
  };
}

/** A commit never changes, so its files are listed only once. */
async function fromHub(client: HubClient, repository: string, revision: string): Promise<Listing> {
  const isKnownCommit = COMMIT.test(revision) && existsSync(listingPath(repository, revision));
  const commit = isKnownCommit ? revision : await client.commitOf(revision);
  const known = await fromCache(repository, commit);
  if (known.files !== undefined) return known;
  const files = await client.filesAt(commit);
  await replace(listingPath(repository, commit), (draft) => writeFile(draft, JSON.stringify(files)));
  return { commit, files };
}

interface Download {
  readonly client: HubClient;
  readonly repository: string;
  /** The repository's folder in the cache. */
  readonly cache: string;
  readonly commit: string;
}

async function downloadAll(files: readonly HubFile[], download: Download): Promise<void> {
  const { repository, cache, commit } = download;
  // Two files with the same content share a blob.
  const blobs = [...new Map(files.map((file) => [file.hash, file])).values()].filter(
    ({ hash, sizeBytes }) => sizeOf(join(cache, 'blobs', hash)) !== sizeBytes,
  );
  const total = blobs.reduce((sum, file) => sum + file.sizeBytes, 0);
  const bar = startProgress(`Downloading ${repository}`);
  const arrived = new Map<HubFile, number>();
  function onProgress(file: HubFile, bytes: number): void {
    const done = [...arrived.set(file, bytes).values()].reduce((sum, each) => sum + each, 0);
    if (total > 1e6) bar.update(done, total, `${formatBytes(done)} of ${formatBytes(total)}`);
  }

  await mkdir(join(cache, 'blobs'), { recursive: true });
  const failed = new AbortController();
  await pLimit(FILES_AT_ONCE).map(blobs, (file) =>
    downloadBlob(file, download, onProgress, failed.signal).catch((error) => failed.abort(error)),
  );
  bar.finish();
  failed.signal.throwIfAborted();
  for (const { path, hash } of files) {
    const link = join(cache, 'snapshots', commit, path);
    await replace(link, (draft) => symlink(relative(dirname(link), join(cache, 'blobs', hash)), draft));
  }
}

/** Goes on from what an earlier download left. A blob gets its name only once its hash has been checked. */
async function downloadBlob(
  file: HubFile,
  { client, cache, commit }: Download,
  onProgress: (file: HubFile, bytes: number) => void,
  signal: AbortSignal,
): Promise<void> {
  const blob = join(cache, 'blobs', file.hash);
  const partial = `${blob}.tensorlane.incomplete`;
  const arrived = (): number => sizeOf(partial) ?? 0;
  async function* rest(offset: number): AsyncIterable<Uint8Array> {
    let size = offset;
    for await (const chunk of client.read(commit, file, offset)) {
      yield chunk;
      size += chunk.length;
      if (size > file.sizeBytes) return;
      onProgress(file, size);
    }
    if (size < file.sizeBytes) throw new TensorlaneError('unavailable', 'The Hub ended it early.');
  }

  async function complete(): Promise<void> {
    await writeFile(partial, '', { flag: 'a' });
    for (let fruitless = 0; arrived() < file.sizeBytes; ) {
      signal.throwIfAborted();
      const offset = arrived();
      try {
        await pipeline(rest(offset), createWriteStream(partial, { flags: 'a' }), { signal });
      } catch (cause) {
        if (kindOf(cause) !== 'unavailable') throw cause;
        fruitless = arrived() > offset ? 0 : fruitless + 1;
        if (fruitless < MAX_FRUITLESS_TRIES) await sleep(RETRY_MS * fruitless, undefined, { signal });
        else throw brokenOff(file, cause);
      }
    }
  }

  // What was kept may be damaged, and a mirror may ignore a range, so a bad file is fetched once more from its start.
  for (let tries = 0; tries < 2; tries++) {
    await complete();
    if ((await hashOf(partial, file)) === file.hash) return rename(partial, blob);
    await rm(partial);
  }
  const message = `${quote(file.path, 200)} arrived twice without the hash that the Hub lists for it, and was not kept.`;
  throw new TensorlaneError('precondition', `${message} Check HF_ENDPOINT, and any proxy in between.`);
}

function brokenOff({ path }: HubFile, cause: unknown): TensorlaneError {
  const message = `The download of ${quote(path, 200)} broke off. ${messageOf(cause)} Run the command again to resume it.`;
  return new TensorlaneError('unavailable', message, { cause });
}

async function hashOf(path: string, { hash, sizeBytes }: HubFile): Promise<string> {
  const digest = hash.length === 64 ? createHash('sha256') : createHash('sha1').update(`blob ${sizeBytes}\0`);
  for await (const chunk of createReadStream(path, { highWaterMark: 2 ** 20 })) digest.update(chunk);
  return digest.digest('hex');
}

function sizeOf(path: string): number | undefined {
  return statSync(path, { throwIfNoEntry: false })?.size;
}

/** Makes a file or a link in one step, so that no other process sees part of it. */
async function replace(path: string, make: (draft: string) => Promise<void>): Promise<void> {
  const draft = join(dirname(path), `.${randomUUID()}`);
  await mkdir(dirname(path), { recursive: true });
  await make(draft);
  await rename(draft, path);
}
