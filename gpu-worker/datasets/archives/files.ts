/**
 * Records that are whole files: images, requests, or anything for a model that takes bytes. For each file, a spool
 * holds the lengths of its name, its fault (empty if it can be read) and its content, in 4 bytes each, then those three.
 */

import { invalid, messageOf, quote } from '../../../contracts/errors.ts';
import { FILE_LIMITS } from '../../../contracts/limits.ts';
import { isFloat } from '../../tensor/dtype.ts';
import { fitImage } from '../../tensor/images/fit-image.ts';
import { planImage } from '../../tensor/images/image-plan.ts';
import { imageTypeOf } from '../../tensor/images/image-type.ts';
import { bytesInstance, instanceInputs } from '../../tensor/json/instances.ts';
import { formatSpecs, type TensorSpec } from '../../tensor/signature.ts';
import type { NamedTensors } from '../../tensor/tensor.ts';
import { ByteCursor, checkSize } from '../byte-source.ts';
import { requiredInputs } from '../columns.ts';
import { type Cut, type SplitOptions, spooledCut } from '../cut.ts';
import {
  fail,
  type InputRecord,
  isBadData,
  type Records,
  type ShardReading,
  type TargetModel,
} from '../records.ts';
import { soleInputAssembler, soleStringInput } from '../row-assembler.ts';
import { readRequest } from '../tensorflow/requests.ts';
import type { ArchiveMember } from './unpack.ts';

const HEADER_BYTES = 12;
/** Few, since decoding images shares libuv's threads with the runs of live requests. */
const DECODED_AT_ONCE = 3;

export const DATA_SET_NAME: RegExp = /\.(csv|tsv|jsonl|ndjson|parquet|tfrecords?|np[yz]|zip|tar|t?gz)$/i;

export async function* cutFiles(
  members: AsyncIterable<ArchiveMember> | Iterable<ArchiveMember>,
  options: SplitOptions,
): AsyncIterable<Cut> {
  const { shardBytes, shardRecords = Infinity } = options;
  let parts: Uint8Array[] = [];
  let [bytes, firstRecord, record] = [0, 0, 0];
  let isChecked = false;
  for await (const member of members) {
    const { content, fault } = await contentOf(member);
    if (!isChecked && imageTypeOf(content)) {
      // Throws if the model can take no image, so that the file fails once and not every record in it.
      contentReader(options);
      isChecked = true;
    }
    const fields = [Buffer.from(member.name), Buffer.from(fault), content];
    parts.push(Buffer.from(Uint32Array.from(fields, ({ length }) => length).buffer), ...fields);
    bytes += fields.reduce((sum, { length }) => sum + length, HEADER_BYTES);
    checkSize('An archive that must be scored in one piece', bytes, FILE_LIMITS.heldBytes);
    if (++record - firstRecord >= shardRecords || bytes >= shardBytes) {
      yield spooledCut(Buffer.concat(parts), firstRecord);
      [parts, bytes, firstRecord] = [[], 0, record];
    }
  }
  if (record > firstRecord) yield spooledCut(Buffer.concat(parts), firstRecord);
}

async function contentOf(member: ArchiveMember): Promise<{ content: Buffer; fault: string }> {
  try {
    if (member.fault) throw invalid(member.fault);
    checkSize('The file', member.size, FILE_LIMITS.recordBytes);
    if (DATA_SET_NAME.test(member.name)) {
      throw invalid('This is a data set, not one record. Give it on its own, outside the archive.');
    }
    const content = await new ByteCursor(member.read()).takeRest(FILE_LIMITS.recordBytes, 'The file');
    return { content, fault: '' };
  } catch (error) {
    if (!isBadData(error)) throw error;
    return { content: Buffer.alloc(0), fault: messageOf(error) };
  }
}

/** A model that takes one string gets the file's bytes. For any other, the file is an image to fit. */
function contentReader(model: TargetModel): (content: Buffer) => Promise<NamedTensors> {
  const { signature, servable } = model;
  if (signature.takes === 'json') return async (content) => instanceInputs([bytesInstance(content)]);
  const takesBytes = soleStringInput(model);
  if (takesBytes) {
    const assemble = soleInputAssembler(takesBytes, model);
    return async (content) => assemble({ shape: [], data: [content] });
  }
  const needed = requiredInputs(signature, servable.config);
  if (needed.length !== 1) {
    throw invalid(`An image can feed one input, but the model takes ${formatSpecs(signature.inputs)}.`);
  }
  const spec = needed[0] as TensorSpec;
  const plan = planImage(spec);
  if (isFloat(spec.dtype)) {
    throw invalid(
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
      if (fault) throw invalid(fault);
      if (/\.pb$/i.test(name)) return readRequest(content, reading, record.carried);
      if (!imageTypeOf(content) && !soleStringInput(reading)) {
        throw invalid('This is neither an image nor a .pb request.');
      }
      readContent ??= contentReader(reading);
      record.inputs = await readContent(content);
    } catch (error) {
      fail(record, error);
    }
    return [record];
  };

  const ahead: Promise<InputRecord[]>[] = [];
  while ((await cursor.peek(1)).length > 0) {
    const header = await cursor.take(HEADER_BYTES);
    const name = await cursor.take(header.readUInt32LE(0));
    const fault = await cursor.take(header.readUInt32LE(4));
    const records = read(name.toString(), fault.toString(), await cursor.take(header.readUInt32LE(8)));
    // A rejection surfaces when this promise is awaited below, and must not count as unhandled until then.
    records.catch(() => {});
    if (ahead.push(records) >= DECODED_AT_ONCE) yield await (ahead.shift() as Promise<InputRecord[]>);
  }
  for (const records of ahead) yield await records;
}
