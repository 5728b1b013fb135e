import { createHash, randomUUID } from 'node:crypto';
import type { Content, ObjectStore } from './object-store.ts';
import { commit, keptHeaders, matches, openCopySource } from './s3-objects.ts';
import { AwsError, type AwsReply, readDocument, type S3Call, textsOf, xmlReply } from './wire.ts';

const MIN_PART_BYTES = 5 * 2 ** 20;
const MAX_PARTS = 10_000;

interface Upload {
  readonly id: string;
  readonly bucket: string;
  readonly key: string;
  readonly headers: Readonly<Record<string, string>>;
  readonly parts: Map<number, Content>;
}

/** Uploads under way. A restart forgets them, and the store then frees their parts. */
export class MultipartUploads {
  private readonly uploads = new Map<string, Upload>();

  constructor(private readonly store: ObjectStore) {}

  create({ bucket, key, headers }: S3Call): AwsReply {
    const id = randomUUID();
    this.uploads.set(id, { id, bucket, key, headers: keptHeaders(headers), parts: new Map() });
    return xmlReply('InitiateMultipartUploadResult', { Bucket: bucket, Key: key, UploadId: id });
  }

  /** Takes the part from the body, or from another object. */
  async putPart(call: S3Call): Promise<AwsReply> {
    const { parts } = this.find(call);
    const number = Number(call.query.get('partNumber'));
    if (!Number.isInteger(number) || number < 1 || number > MAX_PARTS) {
      throw new AwsError(400, 'InvalidArgument', `A part number is from 1 to ${MAX_PARTS}.`);
    }
    const copying = 'x-amz-copy-source' in call.headers;
    const part = await this.store.receive(copying ? openCopySource(this.store, call).bytes : call.body);
    const replaced = parts.get(number);
    if (replaced !== undefined) this.store.discard(replaced);
    parts.set(number, part);
    return copying ? xmlReply('CopyPartResult', { ETag: part.etag }) : { headers: { etag: part.etag } };
  }

  async complete(call: S3Call): Promise<AwsReply> {
    const upload = this.find(call);
    const parts = chosenParts(upload, await readDocument(call.body));
    const { store } = this;
    async function* joined(): AsyncGenerator<Buffer> {
      for (const part of parts) yield* store.read(part);
    }
    const digests = Buffer.from(parts.map(({ etag }) => etag.slice(1, -1)).join(''), 'hex');
    const etag = `"${createHash('md5').update(digests).digest('hex')}-${parts.length}"`;
    const content = { ...(await store.receive(joined())), etag };
    commit(store, call, content, upload.headers, 'CompleteMultipartUpload');
    this.forget(upload);
    return xmlReply('CompleteMultipartUploadResult', { Bucket: call.bucket, Key: call.key, ETag: etag });
  }

  abort(call: S3Call): AwsReply {
    this.forget(this.find(call));
    return { status: 204 };
  }

  list({ bucket, query }: S3Call): AwsReply {
    const uploads = [...this.uploads.values()]
      .filter((upload) => upload.bucket === bucket && upload.key.startsWith(query.get('prefix') ?? ''))
      .map(({ key, id }) => ({ Key: key, UploadId: id }));
    return xmlReply('ListMultipartUploadsResult', { Bucket: bucket, IsTruncated: false, Upload: uploads });
  }

  private find({ query }: S3Call): Upload {
    const upload = this.uploads.get(query.get('uploadId') ?? '');
    if (upload === undefined) throw new AwsError(404, 'NoSuchUpload', 'There is no upload with this id.');
    return upload;
  }

  private forget({ id, parts }: Upload): void {
    this.uploads.delete(id);
    for (const part of parts.values()) this.store.discard(part);
  }
}

function chosenParts({ parts }: Upload, xml: string): Content[] {
  const numbers = textsOf(xml, 'PartNumber').map(Number);
  const etags = textsOf(xml, 'ETag');
  if (numbers.length === 0) throw new AwsError(400, 'MalformedXML', 'Name at least one part.');
  return numbers.map((number, index) => {
    const part = parts.get(number);
    if (part === undefined || !matches(part, etags[index])) {
      throw new AwsError(400, 'InvalidPart', `Part ${number} is missing, or has another ETag.`);
    }
    if (number <= (numbers[index - 1] ?? 0))
      throw new AwsError(400, 'InvalidPartOrder', 'Parts must ascend.');
    if (index < numbers.length - 1 && part.size < MIN_PART_BYTES) {
      throw new AwsError(400, 'EntityTooSmall', `Part ${number} is under 5 MiB, and is not the last.`);
    }
    return part;
  });
}
