import { createHash, randomBytes } from 'node:crypto';
import { beforeEach, expect, test } from '@jest/globals';
import { wheelKey } from '../../../contracts/runtime-wheels.ts';
import { copyMissingWheels } from '../../../functions/runtime-copier/copy-wheels.ts';
import { startAws } from '../../support/aws.ts';
import { startServer } from '../../support/processes.ts';

const sha256 = (bytes) => createHash('sha256').update(bytes).digest('hex');
// The larger takes two parts to upload.
const FILES = { small: randomBytes(1000), large: randomBytes(17 * 2 ** 20) };
const [small, large] = Object.entries(FILES).map(([name, bytes]) => ({
  name,
  version: '1',
  sha256: sha256(bytes),
}));

const { bucket } = await startAws();
let downloads;
let send;
const origin = await startServer(({ url }, response) => {
  const [, kind, name] = url.split('/');
  if (!(name in FILES)) return response.writeHead(404).end();
  if (kind === 'simple') {
    const link = (file, hash) => `<a href="../../files/${name}/${file}#sha256=${hash}">${file}</a>`;
    return response.end(link('other.whl', '0'.repeat(64)) + link('pinned.whl', sha256(FILES[name])));
  }
  downloads.push(url);
  send(response, FILES[name]);
});

const copy = (...wheels) => copyMissingWheels(wheels, `${origin}/simple`, bucket);
const storedHash = async (wheel) =>
  sha256(await (await bucket.get(wheelKey(wheel))).Body.transformToByteArray());

beforeEach(async () => {
  downloads = [];
  send = (response, bytes) => response.end(bytes);
  for (const { key } of await bucket.list('runtimes/')) await bucket.delete(key);
});

test('each wheel is copied once, however many deploys ask for it', async () => {
  expect(await copy(small)).toEqual([small]);
  expect(await copy(small, large)).toEqual([large]);
  expect(await copy(small, large)).toEqual([]);
  expect(downloads).toEqual(['/files/small/pinned.whl', '/files/large/pinned.whl']);
  expect([await storedHash(small), await storedHash(large)]).toEqual([small.sha256, large.sha256]);
});

test.each([small, large])(
  'the $name wheel does not reach the bucket with one byte changed',
  async (wheel) => {
    send = (response, bytes) =>
      response.end(Buffer.concat([bytes.subarray(0, -1), Buffer.of(~bytes.at(-1))]));
    await expect(copy(wheel)).rejects.toThrow(
      /^Could not copy \w+ 1 .* does not have the pinned SHA-256 hash/,
    );
    expect(await bucket.list('runtimes/')).toEqual([]);
  },
);

test('a download that breaks off is started again', async () => {
  send = (response, bytes) =>
    downloads.length > 1
      ? response.end(bytes)
      : response.write(bytes.subarray(0, 500), () => response.destroy());
  await copy(large);
  expect(await storedHash(large)).toBe(large.sha256);
});

test('a wheel that the index lacks is named', async () => {
  await expect(copy({ ...small, sha256: 'f'.repeat(64) })).rejects.toThrow(
    'lists no file with the pinned hash',
  );
  await expect(copy({ ...small, name: 'absent' })).rejects.toThrow(/absent 1 .* answered 404/);
});
