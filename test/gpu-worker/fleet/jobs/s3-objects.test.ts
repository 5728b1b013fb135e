import { randomBytes } from 'node:crypto';
import { expect, test } from '@jest/globals';
import { readBytes } from '../../../../gpu-worker/datasets/byte-source.ts';
import { s3Source, uploadIf } from '../../../../gpu-worker/fleet/jobs/s3-objects.ts';
import { Spool } from '../../../../gpu-worker/fleet/jobs/spool.ts';
import { startAws } from '../../../support/aws.ts';

const aws = await startAws();
const { bucket } = aws;
const bytes = randomBytes(24 * 2 ** 20 + 7);

async function sourceOf(key) {
  const [object] = await bucket.list(key);
  return s3Source(bucket, object);
}

test('results too large for memory go up in parts, whole or not at all', async () => {
  const spool = new Spool();
  for (let at = 0; at < bytes.length; at += 700_001) await spool.write(bytes.subarray(at, at + 700_001));
  async function* broken() {
    yield* spool.read();
    throw new Error('no more');
  }
  await expect(uploadIf(bucket, 'big', broken(), spool.size, {})).rejects.toThrow('no more');
  expect(await uploadIf(bucket, 'big', spool.read(), spool.size, { IfNoneMatch: '*' })).toBe(true);
  expect(await uploadIf(bucket, 'big', spool.read(), spool.size, { IfNoneMatch: '*' })).toBe(false);
  await spool.close();
  expect((await readBytes(await sourceOf('big'), 0, bytes.length)).equals(bytes)).toBe(true);
});

test('a read whose connection breaks goes on from where it was', async () => {
  await bucket.put('cut', bytes);
  const source = await sourceOf('cut');
  const requests = [];
  aws.intercept(({ request }) => requests.push(request));
  const chunks = [];
  for await (const chunk of source.read(5, bytes.length)) {
    if (chunks.push(chunk) === 1) requests[0].socket.resetAndDestroy();
  }
  aws.intercept();
  expect([requests.length, Buffer.concat(chunks).equals(bytes.subarray(5))]).toEqual([2, true]);
});

test("a source never gives another content's bytes", async () => {
  await bucket.put('moving', 'first');
  const source = await sourceOf('moving');
  await bucket.put('moving', 'later');
  await expect(readBytes(source, 1, 3)).rejects.toThrow('was replaced');
  await bucket.delete('moving');
  await expect(readBytes(source, 1, 3)).rejects.toThrow('was deleted');
});
