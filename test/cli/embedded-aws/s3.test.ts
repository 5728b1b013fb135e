import { execFile } from 'node:child_process';
import { createHash, randomBytes } from 'node:crypto';
import { existsSync, mkdirSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { request } from 'node:http';
import { join } from 'node:path';
import { Readable } from 'node:stream';
import { promisify } from 'node:util';
import * as S3 from '@aws-sdk/client-s3';
import { getSignedUrl } from '@aws-sdk/s3-request-presigner';
import { describe, expect, test } from '@jest/globals';
import fc from 'fast-check';
import { decodeAwsChunked } from '../../../cli/embedded-aws/wire.ts';
import { createS3Client } from '../../../contracts/aws/clients.ts';
import { objectEvents } from '../../../contracts/aws/s3-events.ts';
import { startAws } from '../../support/aws.ts';
import { propertyRuns } from '../../support/property.ts';
import { describeWith } from '../../support/shared.ts';
import { scratchFolder } from '../../support/tensorlane.ts';

const aws = await startAws({ corsOrigins: ['https://app.example'] });
const { s3, bucket } = aws;
const Bucket = bucket.name;
const MiB = 2 ** 20;
const md5 = (bytes) => createHash('md5').update(bytes).digest('hex');
const text = async (key, from = bucket) => (await from.get(key))?.Body.transformToString();
const nextEvent = async ({ queues }) => {
  const [message] = await queues.batch.receive(1, 0, new AbortController().signal);
  queues.batch.delete(message.receipt);
  return objectEvents(JSON.parse(message.body))[0];
};

describe('objects', () => {
  test('come back with their headers, and an MD5 for an ETag', async () => {
    await bucket.put('a/b', 'hello', { ContentType: 'text/plain', Metadata: { note: 'kept' } });
    expect(await bucket.head('a/b')).toMatchObject({
      ETag: '"5d41402abc4b2a76b9719d911017c592"',
      ContentLength: 5,
      ContentType: 'text/plain',
      Metadata: { note: 'kept' },
    });
  });

  test('any key is kept as it is, and none becomes a path', async () => {
    const keys = [
      'k/../../x',
      'k//y',
      'k/a b+c%20',
      'k/<&>"\'',
      'k/日本語😀',
      'k/',
      'k/a\nb',
      `k/${'x'.repeat(900)}`,
    ];
    for (const key of keys) await bucket.put(key, key);
    for (const key of keys) expect(await text(key)).toBe(key);
    expect((await bucket.list('k/')).map(({ key }) => key).sort()).toEqual(keys.toSorted());
    await s3.send(new S3.DeleteObjectsCommand({ Bucket, Delete: { Objects: keys.map((Key) => ({ Key })) } }));
    expect(await bucket.list('k/')).toEqual([]);
  });

  test.each([
    ['bytes=2-4', '234'],
    ['bytes=7-', '789'],
    ['bytes=-2', '89'],
    ['bytes=8-99', '89'],
  ])('the range %s gives %s', async (Range, expected) => {
    await bucket.put('digits', '0123456789');
    const { Body } = await s3.send(new S3.GetObjectCommand({ Bucket, Key: 'digits', Range }));
    expect(await Body.transformToString()).toBe(expected);
  });

  test.each([
    [{ Range: 'bytes=10-' }, 'InvalidRange'],
    [{ IfMatch: '"other"' }, 'PreconditionFailed'],
    [{ Key: 'missing' }, 'NoSuchKey'],
    [{ Bucket: 'missing' }, 'NoSuchBucket'],
  ])('a read with %j fails with %s', async (input, name) => {
    await bucket.put('digits', '0123456789');
    await expect(s3.send(new S3.GetObjectCommand({ Bucket, Key: 'digits', ...input }))).rejects.toMatchObject(
      { name },
    );
  });

  test('a race of conditional writes has one winner', async () => {
    const race = (condition) =>
      Promise.all([1, 2, 3, 4, 5].map((n) => bucket.put('race', `${n}${condition.IfMatch}`, condition)));
    expect((await race({ IfNoneMatch: '*' })).filter(Boolean)).toHaveLength(1);
    const { ETag } = await bucket.head('race');
    expect((await race({ IfMatch: ETag })).filter(Boolean)).toHaveLength(1);
    expect(await bucket.put('absent', 'x', { IfMatch: ETag })).toBe(false);
  });

  test("a streamed upload with the SDK's default checksums is stored without its framing", async () => {
    const client = createS3Client(aws.settings, { requestChecksumCalculation: 'WHEN_SUPPORTED' });
    const bytes = randomBytes(300_000);
    const Body = Readable.from([bytes.subarray(0, 100_000), bytes.subarray(100_000)]);
    await client.send(
      new S3.PutObjectCommand({ Bucket, Key: 'streamed', Body, ContentLength: bytes.length }),
    );
    const head = await bucket.head('streamed');
    expect([head.ETag, head.ContentEncoding]).toEqual([`"${md5(bytes)}"`, undefined]);
    client.destroy();
  });

  test('a presigned URL takes 24 MiB in one PUT', async () => {
    const body = randomBytes(24 * MiB);
    const url = await getSignedUrl(s3, new S3.PutObjectCommand({ Bucket, Key: 'large' }));
    expect((await fetch(url, { method: 'PUT', body })).headers.get('etag')).toBe(`"${md5(body)}"`);
  });

  test('an unknown operation is refused, and not taken for a write', async () => {
    await bucket.put('acl', 'kept');
    const call = s3.send(new S3.PutObjectAclCommand({ Bucket, Key: 'acl', ACL: 'private' }));
    await expect(call).rejects.toMatchObject({ name: 'NotImplemented' });
    expect(await text('acl')).toBe('kept');
  });
});

test('a listing pages in byte order, with folders among the objects', async () => {
  for (const key of ['B', 'a/1', 'a/2', 'a-', 'b', '😀', '\uff5e']) await bucket.put(`list/${key}`, '');
  const names = [];
  for await (const page of S3.paginateListObjectsV2(
    { client: s3, pageSize: 1 },
    { Bucket, Prefix: 'list/', Delimiter: '/' },
  )) {
    names.push((page.Contents?.[0].Key ?? page.CommonPrefixes[0].Prefix).slice(5));
  }
  expect(names).toEqual(['B', 'a-', 'a/', 'b', '\uff5e', '😀']);
});

describe('a multipart upload', () => {
  async function upload(Key, bodies, conditions = {}) {
    const { UploadId } = await s3.send(new S3.CreateMultipartUploadCommand({ Bucket, Key }));
    const Parts = [];
    for (const Body of bodies) {
      const part = { Bucket, Key, UploadId, PartNumber: Parts.length + 1 };
      const { ETag } = Body.CopySource
        ? (await s3.send(new S3.UploadPartCopyCommand({ ...part, ...Body }))).CopyPartResult
        : await s3.send(new S3.UploadPartCommand({ ...part, Body }));
      Parts.push({ PartNumber: part.PartNumber, ETag });
    }
    return s3.send(
      new S3.CompleteMultipartUploadCommand({
        Bucket,
        Key,
        UploadId,
        MultipartUpload: { Parts },
        ...conditions,
      }),
    );
  }

  test('joins sent and copied parts', async () => {
    await bucket.put('source', 'abcdef');
    await upload('joined', [
      'x'.repeat(5 * MiB),
      { CopySource: `${Bucket}/source`, CopySourceRange: 'bytes=1-3' },
    ]);
    expect(md5(await text('joined'))).toBe(md5(`${'x'.repeat(5 * MiB)}bcd`));
  });

  test('refuses a small part that is not the last, and honours conditions', async () => {
    await expect(upload('small', ['a', 'b'])).rejects.toMatchObject({ name: 'EntityTooSmall' });
    await upload('once', ['a']);
    await expect(upload('once', ['b'], { IfNoneMatch: '*' })).rejects.toMatchObject({
      name: 'PreconditionFailed',
    });
  });
});

test('objects, messages and the order of events outlive a restart', async () => {
  const folder = scratchFolder();
  const before = await startAws({ folder });
  await before.bucket.put('batch/in/add/q1 a+b.csv', 'first');
  await before.stop();

  const after = await startAws({ folder });
  expect(await text('batch/in/add/q1 a+b.csv', after.bucket)).toBe('first');
  const first = await nextEvent(after);
  expect(first).toMatchObject({
    change: 'created',
    key: 'batch/in/add/q1 a+b.csv',
    sizeBytes: 5,
    etag: md5('first'),
  });
  await after.bucket.put('batch/in/add/q1 a+b.csv', 'second');
  expect((await nextEvent(after)).sequencer > first.sequencer).toBe(true);
  expect(readdirSync(join(folder, 's3/content'))).toHaveLength(1);
});

test.each([
  [{ origin: 'https://other.example' }, 403],
  [{ host: 'other.example' }, 403],
  [{ origin: 'https://app.example' }, 200],
  [{ host: 'localhost:9000' }, 200],
])('a write with the headers %j gets %i', async (headers, status) => {
  const reply = await new Promise((resolve) =>
    request(`${aws.endpoint}/${Bucket}/page`, { method: 'PUT', headers }, resolve).end(),
  );
  expect(reply.resume().statusCode).toBe(status);
});

describe('aws-chunked framing', () => {
  const decode = async (bytes, step) => {
    const pieces = Array.from({ length: Math.ceil(bytes.length / step) }, (_, n) =>
      bytes.subarray(n * step, (n + 1) * step),
    );
    return Buffer.concat(await Readable.from(decodeAwsChunked(Readable.from(pieces))).toArray());
  };
  const chunks = fc.array(fc.uint8Array({ minLength: 1, maxLength: 40 }), { maxLength: 5 });
  const frame = (data) =>
    Buffer.concat(
      data.flatMap((chunk) => [
        Buffer.from(`${chunk.length.toString(16)};chunk-signature=ab\r\n`),
        chunk,
        Buffer.from('\r\n'),
      ]),
    );

  test('gives the data however it is cut, and an error when its end is missing', () =>
    fc.assert(
      fc.asyncProperty(chunks, fc.integer({ min: 1, max: 50 }), async (data, step) => {
        const whole = Buffer.concat([frame(data), Buffer.from('0\r\nx-amz-checksum-crc32:AAAAAA==\r\n\r\n')]);
        expect(await decode(whole, step)).toEqual(Buffer.concat(data));
        await expect(decode(frame(data), step)).rejects.toThrow('cut short');
      }),
      propertyRuns(50),
    ));
});

const cli = process.env.PATH.split(':').map((folder) => join(folder, 'aws'));
describeWith([cli.find((path) => existsSync(path)) ?? 'the AWS CLI'], 'the AWS CLI', () => {
  test('syncs a folder up and down', async () => {
    const run = (...args) => promisify(execFile)('aws', args, { env: { ...process.env, ...aws.env } });
    const [up, down] = [scratchFolder(), scratchFolder()];
    const files = { 'a b+ü.txt': Buffer.from('small'), 'deep/large.bin': randomBytes(9 * MiB) };
    mkdirSync(join(up, 'deep'));
    for (const [name, bytes] of Object.entries(files)) writeFileSync(join(up, name), bytes);
    await run('s3', 'sync', up, `s3://${Bucket}/cli`);
    await run('s3', 'sync', `s3://${Bucket}/cli`, down);
    for (const [name, bytes] of Object.entries(files))
      expect(md5(readFileSync(join(down, name)))).toBe(md5(bytes));
  });
});
