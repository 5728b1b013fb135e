import { localAwsEnvironment, localAwsSettings } from '../../cli/local/local-resources.ts';
import { Bucket } from '../../contracts/aws/bucket.ts';
import { createS3Client } from '../../contracts/aws/clients.ts';
import { uploadFolder } from './aws.ts';
import { call, scratchFolder, startTensorlane } from './tensorlane.ts';

/**
 * Runs `tensorlane dev` on free ports until the test file ends, and waits until its first models have loaded or
 * failed. Options: `env`, `dataDir`, `program`. With the returned `env`, commands find this server and no other.
 */
export async function startDev(args = [], { env = {}, dataDir = scratchFolder(), program } = {}) {
  const state = { XDG_STATE_HOME: scratchFolder() };
  const running = await startTensorlane(
    ['dev', '--no-example', '--port', '0', '--s3-port', '0', '--data-dir', dataDir, ...args],
    /Ready: API on (http:\S+), S3 and SQS on (http:[\d./:]+)/,
    { env: { ...state, ...env }, program },
  );
  const [, url, endpoint] = running.match;
  const bucket = new Bucket(createS3Client(localAwsSettings(endpoint)), 'tensorlane');
  return {
    ...running,
    url,
    endpoint,
    dataDir,
    bucket,
    env: { ...state, ...localAwsEnvironment(endpoint) },
    call: (path, body?, headers?) => call(url + path, body, headers),
    upload: (source, prefix) => uploadFolder(bucket, source, prefix),
  };
}
