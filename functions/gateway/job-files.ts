import { posix } from 'node:path';
import { GetObjectCommand, ListObjectsV2Command } from '@aws-sdk/client-s3';
import { getSignedUrl } from '@aws-sdk/s3-request-presigner';
import type { Bucket } from '../../contracts/aws/bucket.ts';
import { quote, TensorlaneError } from '../../contracts/errors.ts';
import { isWrittenBy } from '../../contracts/jobs/ending.ts';
import { ERRORS_SUFFIX } from '../../contracts/jobs/keys.ts';
import type {
  JobFailure,
  JobFailureList,
  JobFileLink,
  JobFileList,
  JobRecord,
} from '../../contracts/jobs/record.ts';
import { runOf } from '../../contracts/jobs/rules.ts';
import { JobStore } from '../../contracts/jobs/store.ts';
import { GATEWAY_LIMITS } from '../../contracts/limits.ts';
import { type GatewayReply, type GatewayRoute, jsonReply, wrongMethod } from './route.ts';

const FILES_PER_PAGE = 1000;
const MAX_FAILURES = 100;
/** Failed records are looked for in this many pages of a folder's files, and in this much of each errors file. */
const MAX_SEARCHED_PAGES = 20;
const MAX_READ_BYTES = 256 * 1024;

/** An ended job's files and failed records. Like the other job routes, it answers while the fleet sleeps. */
export const jobFilesRoute: GatewayRoute = (request, { bucket }) => {
  const [, id, part] = /^\/v1\/jobs\/([^/]+)\/(files|link|failures)$/.exec(request.path) ?? [];
  if (id === undefined) return undefined;

  async function answer(id: string): Promise<GatewayReply> {
    const results = new JobResults(bucket, (await new JobStore(bucket).find(id)).record);
    const { query } = request;
    if (part === 'files') return jsonReply(await results.list(query.get('after') || undefined));
    if (part === 'failures') return jsonReply(await results.failures());
    return jsonReply(await results.link(query.get('file') ?? ''), 200, { 'cache-control': 'no-store' });
  }
  return wrongMethod(request, 'GET') ?? answer(id);
};

class JobResults {
  private readonly bucket: Bucket;
  private readonly job: JobRecord;
  /** The prefix of the results, if the job scored a folder. */
  private readonly folder: string | undefined;
  /** Otherwise, the keys of its files by their names. */
  private readonly keys: ReadonlyMap<string, string>;

  constructor(bucket: Bucket, job: JobRecord) {
    this.bucket = bucket;
    this.job = job;
    this.folder = job.options?.folder ? job.results : undefined;
    const keys = [job.results, job.errors].filter((key) => key !== undefined);
    this.keys = new Map(keys.map((key) => [posix.basename(key), key]));
  }

  async list(after?: string): Promise<JobFileList> {
    const { bucket, folder } = this;
    if (folder === undefined) {
      const sized = [...this.keys.keys()].map(async (name) => {
        const sizeBytes = await this.sizeOf(name);
        return sizeBytes === undefined ? [] : [{ name, sizeBytes }];
      });
      return { files: (await Promise.all(sized)).flat() };
    }
    const { Contents = [], IsTruncated } = await bucket.s3.send(
      new ListObjectsV2Command({
        Bucket: bucket.name,
        Prefix: folder,
        StartAfter: after && folder + after,
        MaxKeys: FILES_PER_PAGE,
      }),
    );
    const files = Contents.map(({ Key = '', Size = 0 }) => ({
      name: Key.slice(folder.length),
      sizeBytes: Size,
    }));
    return { files, next: IsTruncated ? files.at(-1)?.name : undefined };
  }

  async link(name: string): Promise<JobFileLink> {
    if ((await this.sizeOf(name)) === undefined) {
      const why = 'It was never written, or has been deleted or replaced by a later job.';
      throw new TensorlaneError('not-found', `Job ${this.job.id} has no file ${quote(name, 200)}. ${why}`);
    }
    const savedAs = encodeURIComponent(posix.basename(name)).replaceAll("'", '%27');
    const download = new GetObjectCommand({
      Bucket: this.bucket.name,
      Key: this.keyOf(name),
      ResponseContentDisposition: `attachment; filename*=UTF-8''${savedAs}`,
    });
    return { url: await getSignedUrl(this.bucket.s3, download, { expiresIn: GATEWAY_LIMITS.linkSeconds }) };
  }

  async failures(): Promise<JobFailureList> {
    const failures: JobFailure[] = [];
    for await (const name of this.errorsFiles()) {
      const file = this.folder && name.slice(0, -ERRORS_SUFFIX.length);
      const lines = await this.firstLines(name);
      failures.push(...lines.slice(0, MAX_FAILURES - failures.length).map((line) => ({ file, line })));
      if (failures.length === MAX_FAILURES) break;
    }
    return { failures };
  }

  private async *errorsFiles(): AsyncGenerator<string> {
    let after: string | undefined;
    for (let page = 0; page < MAX_SEARCHED_PAGES; page++) {
      const { files, next } = await this.list(after);
      yield* files.map(({ name }) => name).filter((name) => name.endsWith(ERRORS_SUFFIX));
      if (next === undefined) return;
      after = next;
    }
  }

  private async firstLines(name: string): Promise<string[]> {
    const { Body, Metadata } = await this.bucket.s3.send(
      new GetObjectCommand({
        Bucket: this.bucket.name,
        Key: this.keyOf(name),
        Range: `bytes=0-${MAX_READ_BYTES - 1}`,
      }),
    );
    const text = (await Body?.transformToString()) ?? '';
    // What follows the last line break is nothing, or a line that the range cut short.
    return isWrittenBy(runOf(this.job), Metadata) ? text.split('\n').slice(0, -1) : [];
  }

  /** Nothing, unless this very run wrote the file. That also keeps a made-up name from reaching another job's. */
  private async sizeOf(name: string): Promise<number | undefined> {
    const key = this.keyOf(name);
    const head = key === undefined ? undefined : await this.bucket.head(key);
    return isWrittenBy(runOf(this.job), head?.Metadata) ? head?.ContentLength : undefined;
  }

  private keyOf(name: string): string | undefined {
    return this.folder === undefined ? this.keys.get(name) : this.folder + name;
  }
}
