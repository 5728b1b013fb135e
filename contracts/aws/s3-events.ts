export interface ObjectEvent {
  readonly change: 'created' | 'removed';
  readonly bucket: string;
  readonly key: string;
  readonly sizeBytes?: number;
  /** Without quotes. */
  readonly etag?: string;
  /** Orders the events of one key, as a hexadecimal number. */
  readonly sequencer?: string;
}

interface EventRecord {
  readonly eventName?: string;
  readonly s3?: {
    readonly bucket: { readonly name: string };
    readonly object: { key: string; size?: number; eTag?: string; sequencer?: string };
  };
}

/** The changes that a parsed S3 notification announces. S3's own test message has none. */
export function objectEvents(notification: unknown): ObjectEvent[] {
  const records = (notification as { Records?: EventRecord[] } | null)?.Records;
  if (!Array.isArray(records)) return [];
  return records.flatMap(({ eventName, s3 }): ObjectEvent | [] => {
    if (s3 === undefined) return [];
    const { key, size, eTag, sequencer } = s3.object;
    return {
      change: eventName?.includes('ObjectRemoved') ? 'removed' : 'created',
      bucket: s3.bucket.name,
      // Keys arrive form-encoded.
      key: decodeURIComponent(key.replaceAll('+', ' ')),
      sizeBytes: size,
      etag: eTag?.replaceAll('"', ''),
      sequencer,
    };
  });
}
