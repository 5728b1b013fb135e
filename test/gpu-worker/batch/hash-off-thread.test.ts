import { createHash, randomBytes } from 'node:crypto';
import { expect, jest, test } from '@jest/globals';
import { hashOffThread } from '../../../gpu-worker/batch/hash-off-thread.ts';
import { startAws } from '../../support/aws.ts';

const aws = await startAws();
hashOffThread(aws.s3);

test.each([
  [10, 0],
  [2 ** 20, 1],
])('an upload of %i bytes is signed with its own hash, and uses %i other thread', async (size, threads) => {
  const digest = jest.spyOn(crypto.subtle, 'digest');
  const body = randomBytes(size + 3).subarray(3);
  const sent = [];
  aws.intercept(({ request }) => sent.push(request.headers));
  await aws.bucket.put('signed', body);
  expect(sent).toMatchObject([
    {
      'x-amz-content-sha256': createHash('sha256').update(body).digest('hex'),
      authorization: expect.stringContaining(';x-amz-content-sha256;'),
    },
  ]);
  expect(digest).toHaveBeenCalledTimes(threads);
  digest.mockRestore();
});
