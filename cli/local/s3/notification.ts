import type { ObjectChange } from './object-store.ts';

let lastSequence = 0;

/** The message in which S3 announces a change. */
export function notificationOf({ eventName, bucket, key, object }: ObjectChange, region: string): string {
  // Taken from the clock, so that an upload after a restart still ranks above those before it.
  lastSequence = Math.max(lastSequence + 1, Date.now() * 1000);
  const record = {
    eventVersion: '2.1',
    eventSource: 'aws:s3',
    awsRegion: region,
    eventTime: new Date().toISOString(),
    eventName,
    s3: {
      s3SchemaVersion: '1.0',
      bucket: { name: bucket, arn: `arn:aws:s3:::${bucket}` },
      object: {
        key: encodeURIComponent(key).replaceAll('%20', '+').replaceAll('%2F', '/'),
        size: object?.size,
        eTag: object?.etag.slice(1, -1),
        sequencer: lastSequence.toString(16).toUpperCase().padStart(18, '0'),
      },
    },
  };
  return JSON.stringify({ Records: [record] });
}
