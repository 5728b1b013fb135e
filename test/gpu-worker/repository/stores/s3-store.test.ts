import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { existsSync, readFileSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { join } from 'node:path';
import { afterEach, beforeAll, describe, expect, test } from '@jest/globals';
import { DiskCache } from '../../../../gpu-worker/repository/stores/disk-cache.ts';
import { readText } from '../../../../gpu-worker/repository/stores/open-store.ts';
import { parseS3Url, s3Store } from '../../../../gpu-worker/repository/stores/s3-store.ts';
import { AwsError, startAws } from '../../../support/aws.ts';
import { scratchFolder } from '../../../support/tensorlane.ts';

let aws: Awaited<ReturnType<typeof startAws>>;
beforeAll(async () => {
  aws = await startAws();
  Object.assign(process.env, aws.env);
});
afterEach(() => aws.intercept());

/** An S3 endpoint that does as `handler` says, named in Triton's form. */
async function withEndpoint(handler, use) {
  const server = createServer(handler).listen(0, '127.0.0.1');
  await once(server, 'listening');
  try {
    return await use(`s3://127.0.0.1:${server.address().port}/bucket`);
  } finally {
    server.close().closeAllConnections();
  }
}

test.each([
  ['s3://b/k/1', {}, { bucket: 'b', key: 'k/1' }],
  ['s3://b', {}, { bucket: 'b', key: '' }],
  ['s3://minio:9000/b/k', {}, { endpoint: 'http://minio:9000', bucket: 'b', key: 'k' }],
  ['s3://https://minio:443/b/k', {}, { endpoint: 'https://minio:443', bucket: 'b', key: 'k' }],
  ['s3://b/k', { S3_ENDPOINT: 'minio:9000' }, { endpoint: 'https://minio:9000', bucket: 'b', key: 'k' }],
  [
    's3://b/k',
    { S3_ENDPOINT: 'minio:9000', S3_USE_HTTPS: '0' },
    { endpoint: 'http://minio:9000', bucket: 'b', key: 'k' },
  ],
  ['s3://b/k', { S3_ENDPOINT: 'minio:9000', AWS_ENDPOINT_URL: 'http://other' }, { bucket: 'b', key: 'k' }],
])('reads the address %s with %j', (url, env, address) => {
  expect(parseS3Url(url, env)).toEqual(address);
});

describe('access', () => {
  test("follows a redirect to the bucket's region", async () => {
    const handler = (request, response) => {
      if (request.headers.authorization.includes('/eu-west-1/')) return response.end('found');
      response.writeHead(301, { 'x-amz-bucket-region': 'eu-west-1' });
      response.end('<Error><Code>PermanentRedirect</Code></Error>');
    };
    expect(await withEndpoint(handler, (url) => readText(`${url}/models.config`))).toBe('found');
  });

  test('a failure names the bucket, the action and the cause', async () => {
    await expect(s3Store.list('s3://absent/m')).rejects.toMatchObject({
      kind: 'not-found',
      message: expect.stringMatching(
        /s3:ListBucket on "m\/" in bucket "absent" failed: there is no such bucket/,
      ),
    });
    aws.intercept(() => {
      throw new AwsError(403, 'AccessDenied', 'Access Denied');
    });
    await expect(readText('s3://tensorlane/m/model.yaml')).rejects.toMatchObject({
      kind: 'forbidden',
      message: expect.stringMatching(
        /s3:GetObject on "m\/model.yaml" in bucket "tensorlane" failed \(AccessDenied.*Allow s3:GetObject/,
      ),
    });
  });
});

describe('downloads', () => {
  const checkOut = async (location, cache = new DiskCache(undefined, scratchFolder())) =>
    s3Store.checkOut(location, await s3Store.list(location), cache);

  test('a large file comes in ranges at once, and not again after a restart', async () => {
    const weights = randomBytes(33 * 2 ** 20);
    await aws.bucket.put('large/variables/data', weights);
    await aws.bucket.put('large/empty', '');
    const ranges = [];
    let allAsked: () => void;
    const together = new Promise<void>((resolve) => {
      allAsked = resolve;
    });
    aws.intercept(async ({ action, request }) => {
      if (action !== 'GetObject') return;
      // No part is answered until all three have been asked for.
      if (ranges.push(request.headers.range) === 3) allAsked();
      await together;
    });
    const folder = scratchFolder();
    const { directory } = await checkOut('s3://tensorlane/large', new DiskCache(undefined, folder));
    expect(readFileSync(join(directory, 'variables/data')).equals(weights)).toBe(true);
    expect(readFileSync(join(directory, 'empty'))).toHaveLength(0);

    await checkOut('s3://tensorlane/large', new DiskCache(undefined, folder));
    expect(ranges.sort()).toEqual(['bytes=0-16777215', 'bytes=16777216-33554431', 'bytes=33554432-34603007']);
  });

  test('a file that changes after it was listed is not mixed with the old', async () => {
    await aws.bucket.put('moving/model.onnx', 'old');
    const files = await s3Store.list('s3://tensorlane/moving');
    await aws.bucket.put('moving/model.onnx', 'new');
    const copy = s3Store.checkOut('s3://tensorlane/moving', files, new DiskCache(undefined, scratchFolder()));
    await expect(copy).rejects.toMatchObject({
      kind: 'unavailable',
      message: expect.stringContaining('changed'),
    });
  });

  test('a body that breaks off is fetched again', async () => {
    let tries = 0;
    const handler = (_, response) => {
      response.writeHead(206, { 'content-length': 6 });
      if (++tries === 1) response.write('xxx', () => response.destroy());
      else response.end('abcdef');
    };
    const files = [{ path: 'model.onnx', sizeBytes: 6, revision: '"1"' }];
    const { directory } = await withEndpoint(handler, (url) =>
      s3Store.checkOut(`${url}/m`, files, new DiskCache(undefined, scratchFolder())),
    );
    expect(readFileSync(join(directory, 'model.onnx'), 'utf8')).toBe('abcdef');
  });
});

describe('the disk cache', () => {
  const fill = async (directory) => writeFileSync(join(directory, 'file'), 'x');

  test('keeps to its limit by removing what is not in use', async () => {
    const cache = new DiskCache(250, scratchFolder());
    const held = await cache.hold('held', 100, fill);
    const spare = await cache.hold('spare', 100, fill);
    spare.release();
    const newest = await cache.hold('newest', 100, fill);
    expect([held, spare, newest].map(({ directory }) => existsSync(directory))).toEqual([true, false, true]);
  });

  test('removes nothing that it did not write', async () => {
    const folder = scratchFolder();
    writeFileSync(join(folder, 'notes.txt'), '');
    await new DiskCache(1, folder).hold('large', 100, fill);
    expect(existsSync(join(folder, 'notes.txt'))).toBe(true);
  });

  test('empties itself when the disk is full, so that the next try has room', async () => {
    const cache = new DiskCache(1000, scratchFolder());
    const spare = await cache.hold('spare', 100, fill);
    spare.release();
    const full = () =>
      Promise.reject(Object.assign(new Error('no space left on device'), { code: 'ENOSPC' }));
    await expect(cache.hold('new', 100, full)).rejects.toMatchObject({
      kind: 'unavailable',
      message: expect.stringContaining('no space left'),
    });
    expect(existsSync(spare.directory)).toBe(false);
    expect(existsSync(join((await cache.hold('new', 100, fill)).directory, 'file'))).toBe(true);
  });
});
