/**
 * An environment in the bucket: parts that unpack side by side, each named by its hash, and a manifest that lists
 * them. The manifest is written last, so an environment that has one is whole. Only `push` writes here.
 */
import { randomUUID } from 'node:crypto';
import { createWriteStream } from 'node:fs';
import { mkdir, rename, rm, stat, writeFile } from 'node:fs/promises';
import { availableParallelism } from 'node:os';
import { basename, join } from 'node:path';
import type { Readable } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import pLimit from 'p-limit';
import * as z from 'zod';
import { Bucket } from '../../../contracts/aws/bucket.ts';
import { ENVIRONMENTS_PREFIX } from '../../../contracts/aws/bucket-keys.ts';
import { createS3Client } from '../../../contracts/aws/clients.ts';
import { formatBytes, messageOf, TensorlaneError } from '../../../contracts/errors.ts';
import { SEAL_FILE, type Walked, walk, withDraft } from './cache.ts';
import { type Progress, step } from './progress.ts';
import { isPublishedOnly } from './published-only.ts';
import { sha256Of } from './requirements.ts';
import { run } from './tools.ts';

/** Before compression. A larger file is a part by itself. */
const PART_BYTES = 64 * 2 ** 20;
const PARTS_AT_ONCE = 8;
const TRIES_PER_PART = 2;
/** A file takes whole blocks of a disk, and an environment has many small ones. */
const BLOCK_BYTES = 4096;
/** How much larger than its parts an environment is taken to be, where its manifest does not say. */
const USUAL_GROWTH = 4;

const manifestSchema = z.object({
  version: z.literal(1),
  id: z.string(),
  parts: z.array(z.object({ sha256: z.string().regex(/^[\da-f]{64}$/), sizeBytes: z.number() })).min(1),
  unpackedBytes: z.number().optional(),
});

type Manifest = z.infer<typeof manifestSchema>;
type Part = Manifest['parts'][number];

const manifestKey = (id: string): string => `${ENVIRONMENTS_PREFIX}${id}/manifest.json`;
const partKey = (id: string, { sha256 }: Part): string => `${ENVIRONMENTS_PREFIX}${id}/${sha256}.tar.gz`;

/** A file on this disk, and its key in the bucket. */
export interface PackedFile {
  readonly key: string;
  readonly path: string;
}

/** Sends the files to the bucket: `manifest` only once all the `parts` are there. */
export type Upload = (parts: readonly PackedFile[], manifest: PackedFile) => Promise<void>;

/** Packs the environment in `folder` into files that last until `upload` has ended. */
export function pack(id: string, folder: string, progress: Progress, upload: Upload): Promise<void> {
  return withDraft(async (scratch) => {
    const entries = (await walk(folder)).filter(({ path }) => path !== SEAL_FILE);
    const parts = await step(progress, 'Packing the environment', () =>
      eachOf(groupBySize(entries), availableParallelism(), (paths) => packPart(folder, paths, scratch)),
    );
    const blocks = entries.reduce((sum, { stats }) => sum + Math.ceil(stats.size / BLOCK_BYTES), 0);
    const manifest: Manifest = { version: 1, id, parts, unpackedBytes: blocks * BLOCK_BYTES };
    const path = join(scratch, 'manifest.json');
    await writeFile(path, JSON.stringify(manifest));
    await upload(
      parts.map((part) => ({ key: partKey(id, part), path: join(scratch, part.sha256) })),
      { key: manifestKey(id), path },
    );
  });
}

function groupBySize(entries: readonly Walked[]): string[][] {
  const groups: string[][] = [];
  let room = 0;
  for (const { path, stats } of entries) {
    if (stats.size >= room) {
      groups.push([]);
      room = PART_BYTES;
    }
    groups.at(-1)?.push(path);
    room -= stats.size;
  }
  return groups;
}

async function packPart(folder: string, paths: readonly string[], scratch: string): Promise<Part> {
  const list = join(scratch, randomUUID());
  const archive = `${list}.tar.gz`;
  await writeFile(list, paths.map((path) => `./${path}\0`).join(''));
  // Bytecode is valid only while its source keeps its time, which tar stores.
  const args = ['--use-compress-program', 'gzip -1', '-C', folder, '--no-recursion', '--null', '-T', list];
  await run('tar', ['-cf', archive, ...args]);
  const part = { sha256: await sha256Of(archive), sizeBytes: (await stat(archive)).size };
  await rename(archive, join(scratch, part.sha256));
  return part;
}

/** Whether the bucket has the environment's manifest, and each of its parts at the right size. */
export async function isPublished(bucket: Bucket, id: string): Promise<boolean> {
  const sizes = new Map(
    (await bucket.list(`${ENVIRONMENTS_PREFIX}${id}/`)).map((each) => [each.key, each.sizeBytes]),
  );
  const manifest = await readManifest(bucket, id).catch(() => undefined);
  return manifest?.parts.every((part) => sizes.get(partKey(id, part)) === part.sizeBytes) ?? false;
}

/** The sizes of an environment in the bucket, if it is there. */
export async function publishedSizes(
  bucket: Bucket,
  id: string,
): Promise<{ packedBytes: number; unpackedBytes: number } | undefined> {
  const manifest = await readManifest(bucket, id);
  if (manifest === undefined) return undefined;
  const packedBytes = packedBytesOf(manifest);
  return { packedBytes, unpackedBytes: manifest.unpackedBytes ?? USUAL_GROWTH * packedBytes };
}

function packedBytesOf({ parts }: Manifest): number {
  return parts.reduce((sum, part) => sum + part.sizeBytes, 0);
}

async function readManifest(bucket: Bucket, id: string): Promise<Manifest | undefined> {
  const record = await bucket.getRecord(manifestKey(id));
  if (record === undefined) return undefined;
  const { data } = manifestSchema.safeParse(record);
  if (data?.id !== id) throw new Error('its manifest is damaged, or is that of another environment');
  return data;
}

/** Makes `folder` from the deployment's bucket. False, with no folder made, if the bucket has no sound copy. */
export async function unpackPublished(id: string, folder: string, progress: Progress): Promise<boolean> {
  const bucket = new Bucket(createS3Client(), process.env.TENSORLANE_BUCKET ?? '');
  try {
    const manifest = await readManifest(bucket, id);
    if (manifest === undefined) return false;
    const sizeBytes = packedBytesOf(manifest);
    await mkdir(folder);
    await step(progress, `Unpacking a Python environment from the bucket (${formatBytes(sizeBytes)})`, () =>
      withDraft((scratch) =>
        eachOf(manifest.parts, PARTS_AT_ONCE, async (part) => {
          const archive = join(scratch, part.sha256);
          await downloadPart(bucket, partKey(id, part), part, archive);
          await run('tar', ['-xzf', archive, '--no-same-owner', '-C', folder]);
          await rm(archive);
        }),
      ),
    );
    return true;
  } catch (error) {
    const problem = `The environment at s3://${bucket.name}/${ENVIRONMENTS_PREFIX}${id}/ is not used: ${messageOf(error)}.`;
    if (isPublishedOnly()) throw new TensorlaneError('unavailable', problem, { cause: error });
    progress.warn(
      `${problem} It is built from its lock instead. To publish it again, delete that folder and push the model.`,
    );
    await rm(folder, { recursive: true, force: true });
    return false;
  } finally {
    bucket.s3.destroy();
  }
}

/** Nothing of a part is unpacked until all of it has its hash. */
async function downloadPart(bucket: Bucket, key: string, part: Part, path: string): Promise<void> {
  for (let attempt = 1; ; attempt++) {
    try {
      const object = await bucket.get(key);
      if (object === undefined) throw new Error(`${basename(key)} is missing`);
      const body = object.Body as Readable;
      if (object.ContentLength === part.sizeBytes) {
        await pipeline(body, createWriteStream(path));
        if ((await sha256Of(path)) === part.sha256) return;
      } else body.destroy();
      throw new Error(`${basename(key)} does not have the hash that the manifest gives`);
    } catch (error) {
      // The SDK repeats a request that fails, but not one whose body breaks off.
      if (attempt === TRIES_PER_PART) throw error;
    }
  }
}

/** After a failure, the work under way is waited for, so that none writes into a folder that is being removed. */
async function eachOf<T, R>(
  items: readonly T[],
  atOnce: number,
  work: (item: T) => Promise<R>,
): Promise<R[]> {
  const failures: unknown[] = [];
  const results = await pLimit(atOnce).map(items, async (item): Promise<R[]> => {
    try {
      return failures.length === 0 ? [await work(item)] : [];
    } catch (error) {
      failures.push(error);
      return [];
    }
  });
  if (failures.length > 0) throw failures[0];
  return results.flat(1) as R[];
}
