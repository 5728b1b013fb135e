/** Copies wheels from a package index to the bucket, so that they never pass through the machine that deploys. */
import { Readable } from 'node:stream';
import { Upload } from '@aws-sdk/lib-storage';
import pLimit from 'p-limit';
import type { Bucket } from '../../contracts/aws/bucket.ts';
import { messageOf } from '../../contracts/errors.ts';
import { checkHash, withRetries } from '../../contracts/pinned-download.ts';
import { RUNTIMES_PREFIX, type Wheel, wheelKey } from '../../contracts/runtime-wheels.ts';

export const PYPI = 'https://pypi.org/simple';

const WHEELS_AT_ONCE = 4;
const PART_BYTES = 16 * 2 ** 20;

/** Copies those of `wheels` that the bucket lacks, and gives them. `index` is the URL of a simple index, as pip takes. */
export async function copyMissingWheels(
  wheels: readonly Wheel[],
  index: string,
  bucket: Bucket,
): Promise<Wheel[]> {
  const present = new Set((await bucket.list(RUNTIMES_PREFIX)).map(({ key }) => key));
  const missing = wheels.filter((wheel) => !present.has(wheelKey(wheel)));
  await pLimit(WHEELS_AT_ONCE).map(missing, (wheel) =>
    withRetries(() => copy(wheel, index, bucket)).catch((cause: unknown) => {
      const subject = `${wheel.name} ${wheel.version}`;
      throw new Error(`Could not copy ${subject} from ${index} to the bucket: ${messageOf(cause)}`, {
        cause,
      });
    }),
  );
  return missing;
}

/** An upload whose body throws is never completed, so the bucket gets no wheel that lacks its hash. */
async function copy(wheel: Wheel, index: string, bucket: Bucket): Promise<void> {
  const { body, url } = await get(await findWheel(wheel, index));
  const Body = Readable.from(checkHash(body as unknown as AsyncIterable<Uint8Array>, wheel.sha256, url));
  const params = { Bucket: bucket.name, Key: wheelKey(wheel), Body };
  await new Upload({ client: bucket.s3, params, partSize: PART_BYTES }).done();
}

/** An index links to each of a package's files with the file's hash. */
export async function findWheel({ name, sha256 }: Wheel, index: string): Promise<URL> {
  const page = await get(new URL(`${index}/${name}/`));
  const link = new RegExp(`href="([^"]+)#sha256=${sha256}"`).exec(await page.text())?.[1];
  if (link === undefined) throw new Error(`${page.url} lists no file with the pinned hash.`);
  return new URL(link, page.url);
}

async function get(url: URL): Promise<Response> {
  const response = await fetch(url, { headers: { accept: 'text/html, */*' } });
  if (response.ok) return response;
  await response.body?.cancel();
  throw new Error(`${url} answered ${response.status}.`);
}
