import { Agent } from 'node:https';
import type { S3Client } from '@aws-sdk/client-s3';
import type { Bucket } from '../../../contracts/aws/bucket.ts';
import { createS3Client } from '../../../contracts/aws/clients.ts';

export interface S3Address {
  /** Where the SDK's own settings do not decide it. */
  readonly endpoint?: string;
  readonly bucket: string;
  readonly key: string;
}

type Environment = Readonly<Record<string, string | undefined>>;

const isOff = (value: string | undefined): boolean => value === '0' || value === 'false';

/**
 * Reads `s3://bucket/key`, and Triton's `s3://[https://]host:port/bucket/key`. For the first form,
 * TensorFlow Serving's `S3_ENDPOINT` and `S3_USE_HTTPS` count unless the SDK's own endpoint is set.
 */
export function parseS3Url(url: string, env: Environment = process.env): S3Address {
  const [, scheme = 'http://', host, bucket = '', key = ''] =
    /^s3:\/\/(?:(https?:\/\/)?([^/]+:\d+)\/)?([^/]*)\/?(.*)$/s.exec(url) ?? [];
  if (host !== undefined) return { endpoint: scheme + host, bucket, key };
  const { S3_ENDPOINT: endpoint, S3_USE_HTTPS, AWS_ENDPOINT_URL_S3, AWS_ENDPOINT_URL } = env;
  if (!endpoint || AWS_ENDPOINT_URL_S3 || AWS_ENDPOINT_URL) return { bucket, key };
  if (/^https?:\/\//.test(endpoint)) return { endpoint, bucket, key };
  return { endpoint: `${isOff(S3_USE_HTTPS) ? 'http' : 'https'}://${endpoint}`, bucket, key };
}

const clients = new Map<string | undefined, Promise<S3Client>>();

const knownBuckets = new Map<string, S3Client>();

/** For a bucket whose endpoint or credentials are not those of the environment, as a command's deployment is. */
export function reachBucketThrough({ name, s3 }: Bucket): void {
  knownBuckets.set(name, s3);
}

export async function clientOf({ endpoint, bucket }: S3Address): Promise<S3Client> {
  const known = endpoint === undefined ? knownBuckets.get(bucket) : undefined;
  if (known !== undefined) return known;
  const client = clients.get(endpoint) ?? connect(endpoint);
  clients.set(endpoint, client);
  return client;
}

async function connect(endpoint: string | undefined): Promise<S3Client> {
  const { S3_REGION, S3_VERIFY_SSL } = process.env;
  // Any region will do for a start, since S3 redirects to the bucket's own.
  const region = await createS3Client()
    .config.region()
    .catch(() => S3_REGION || 'us-east-1');
  if (!isOff(S3_VERIFY_SSL)) return createS3Client({ endpoint, region });
  const httpsAgent = new Agent({ keepAlive: true, rejectUnauthorized: false });
  const requestHandler = { connectionTimeout: 5_000, socketTimeout: 60_000, httpsAgent };
  return createS3Client({ endpoint, region }, { requestHandler });
}
