import { messageOf, quote, TensorlaneError } from '../../contracts/errors.ts';
import { FILE_LIMITS } from '../../contracts/limits.ts';
import { isFloat } from '../tensor/dtype.ts';
import { fitImage } from '../tensor/images/fit-image.ts';
import { planImage } from '../tensor/images/image-plan.ts';
import { imageTypeOf } from '../tensor/images/image-type.ts';
import { formatSpecs, type TensorSpec } from '../tensor/signature.ts';
import type { NamedTensors } from '../tensor/tensor.ts';
import type { Member } from './archives/member.ts';
import { ByteCursor } from './byte-cursor.ts';
import { type Cut, type SplitOptions, spooledCut } from './cut.ts';
import { overLimit } from './over-limit.ts';
import { fail, type InputRecord, isBadData, type Records, type ShardReading } from './records.ts';
import { readRequest } from './requests.ts';
import { soleInputAssembler, soleStringInput } from './row-assembler.ts';

/*
 * Records that are whole files: images, requests, or anything for a model that takes bytes. A spool holds, for
 * each, the lengths of a name, a fault and the content (4 bytes each), and then those three.
 */

const HEADER_BYTES = 12;
/** Decoding shares libuv's threads with the runs of live requests. */
const DECODED_AT_ONCE = 3;

export const DATA_SET_NAME: RegExp = /\.(csv|tsv|jsonl|ndjson|parquet|tfrecords?|np[yz]|zip|tar|t?gz)$/i;

type Model = Pick<SplitOptions, 'servable' | 'signature'>;

export async function* cutFiles(
  members: AsyncIterable<Member> | Iterable<Member>,
  options: SplitOptions,
): AsyncIterable<Cut> {
  const { shardBytes, shardRecords = Infinity } = options;
  let parts: Uint8Array[] = [];
  let [bytes, firstRecord, record] = [0, 0, 0];
  let isChecked = false;
  for await (const member of members) {
    const { content, fault } = await contentOf(member);
    if (!isChecked && imageTypeOf(content)) {
      // What would fail every image fails the file, once.
      contentReader(options);
      isChecked = true;
    }
    const fields = [Buffer.from(member.name), Buffer.from(fault), content];
    parts.push(Buffer.from(Uint32Array.from(fields, ({ length }) => length).buffer), ...fields);
    bytes += fields.reduce((sum, { length }) => sum + length, HEADER_BYTES);
    if (bytes > FILE_LIMITS.heldBytes)
      throw overLimit('An archive that must be scored in one piece', FILE_LIMITS.heldBytes);
    if (++record - firstRecord >= shardRecords || bytes >= shardBytes) {
      yield spooledCut(Buffer.concat(parts), firstRecord);
      [parts, bytes, firstRecord] = [[], 0, record];
    }
  }
  if (record > firstRecord) yield spooledCut(Buffer.concat(parts), firstRecord);
}

async function contentOf(member: Member): Promise<{ content: Buffer; fault: string }> {
  try {
    if (member.fault) throw new TensorlaneError('invalid', member.fault);
    if (member.size > FILE_LIMITS.recordBytes) throw overLimit('The file', FILE_LIMITS.recordBytes);
    if (DATA_SET_NAME.test(member.name)) {
      throw new TensorlaneError(
        'invalid',
        'This is a data set, not one record. Give it on its own, outside the archive.',
      );
    }
    return {
      content: await new ByteCursor(member.read()).takeRest(FILE_LIMITS.recordBytes, 'The file'),
      fault: '',
    };
  } catch (error) {
    if (!isBadData(error)) throw error;
    return { content: Buffer.alloc(0), fault: messageOf(error) };
  }
}

/** A model that takes one string gets the file's bytes. For any other, the file is an image to fit. */
function contentReader(model: Model): (content: Buffer) => Promise<NamedTensors> {
  const { signature, servable } = model;
  const takesBytes = soleStringInput(signature, servable.config);
  if (takesBytes) {
    const assemble = soleInputAssembler(takesBytes, model);
    return async (content) => assemble({ shape: [], data: [content] });
  }
  const needed = signature.inputs.filter(
    ({ name, defaultValue }) => !defaultValue && servable.config.defaults?.[name] === undefined,
  );
  if (needed.length !== 1) {
    throw new TensorlaneError(
      'invalid',
      `An image can feed one input, but the model takes ${formatSpecs(signature.inputs)}.`,
    );
  }
  const spec = needed[0] as TensorSpec;
  const plan = planImage(spec);
  if (isFloat(spec.dtype)) {
    throw new TensorlaneError(
      'invalid',
      `Input ${quote(spec.name)} takes ${spec.dtype}, and the model does not say how pixels were scaled in training. ` +
        'Add "image: { range: [0, 1] }" to model.yaml, or [-1, 1], or [0, 255].',
    );
  }
  const assemble = soleInputAssembler(spec, model);
  return async (content) => assemble((await fitImage(content, plan)).tensor);
}

export async function* readFiles(reading: ShardReading): Records {
  const { cursor } = reading;
  let readContent: ReturnType<typeof contentReader> | undefined;

  const read = async (name: string, fault: string, content: Buffer): Promise<InputRecord[]> => {
    const record: InputRecord = { carried: [['id', name]], row: 0 };
    try {
      if (fault) throw new TensorlaneError('invalid', fault);
      if (/\.pb$/i.test(name)) return readRequest(content, reading, record.carried);
      if (!imageTypeOf(content) && !soleStringInput(reading.signature, reading.servable.config)) {
        throw new TensorlaneError('invalid', 'This is neither an image nor a .pb request.');
      }
      readContent ??= contentReader(reading);
      record.inputs = await readContent(content);
    } catch (error) {
      fail(record, error);
    }
    return [record];
  };

  const ahead: Promise<InputRecord[]>[] = [];
  for (
    let header = await cursor.take(HEADER_BYTES);
    header.length > 0;
    header = await cursor.take(HEADER_BYTES)
  ) {
    const name = await cursor.take(header.readUInt32LE(0));
    const fault = await cursor.take(header.readUInt32LE(4));
    const records = read(name.toString(), fault.toString(), await cursor.take(header.readUInt32LE(8)));
    // Its rejection is met when its turn comes.
    records.catch(() => {});
    if (ahead.push(records) >= DECODED_AT_ONCE) yield await (ahead.shift() as Promise<InputRecord[]>);
  }
  for (const records of ahead) yield await records;
}
