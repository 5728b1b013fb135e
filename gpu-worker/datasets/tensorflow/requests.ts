/** TensorFlow Serving's requests, stored as files, and the responses to them. */
import { invalid, quote, quoteAll } from '../../../contracts/errors.ts';
import { FILE_LIMITS, LIMITS } from '../../../contracts/limits.ts';
import { keysAhead, readColumns } from '../../protocols/tf-serving/predict-body.ts';
import type { Servable } from '../../servable/servable.ts';
import { JsonReader } from '../../tensor/json/reader.ts';
import { decodePredictRequest, encodePredictResponse } from '../../tensor/proto/serving.ts';
import { DEFAULT_SIGNATURE, isSharedInput, type Signature, withInputsNamed } from '../../tensor/signature.ts';
import { mapTensors, type NamedTensors } from '../../tensor/tensor.ts';
import {
  type Carried,
  fail,
  type InputRecord,
  type Prediction,
  type Records,
  type ResultWriter,
  type ShardReading,
  type TargetModel,
} from '../records.ts';

/** Reads a file that is one request: a `PredictRequest`, or a JSON body with `inputs`. */
export async function* readRequestFile(reading: ShardReading, format: 'pb' | 'request'): Records {
  const bytes = await reading.cursor.takeRest(FILE_LIMITS.recordBytes, 'The request');
  try {
    yield format === 'pb' ? readRequest(bytes, reading) : readColumnarBody(bytes, reading);
  } catch (error) {
    const record: InputRecord = {};
    fail(record, error);
    yield [record];
  }
}

/** Reads a serialized `PredictRequest`. The job chooses the model and the version, whatever the request says. */
export function readRequest(bytes: Uint8Array, reading: ShardReading, carried?: Carried): InputRecord[] {
  const { spec, inputs, outputFilter } = decodePredictRequest(bytes);
  const named = namedSignature(spec.signature, reading);
  const isRaw = !named.inputs.some(({ name, dtype }) => inputs.get(name)?.dtype === dtype);
  const signature = (isRaw && named.raw) || named;
  const outputs = outputFilter?.length ? outputFilter : undefined;
  return toRecords({ inputs, signature, outputs, carried }, reading);
}

/** The signature that a request names. If it names none, or the default one, the job chooses. */
export function namedSignature(name: string | undefined, { servable, signature }: TargetModel): Signature {
  if (!name || name === DEFAULT_SIGNATURE) return signature;
  const named = servable.signatures.get(name);
  if (named !== undefined) return named;
  throw invalid(
    `The request names the signature ${quote(name)}, but the model has ${quoteAll(servable.signatures.keys())}.`,
  );
}

function readColumnarBody(bytes: Buffer, reading: ShardReading): InputRecord[] {
  const reader = new JsonReader(bytes);
  let [name, start] = ['', 0];
  reader.eachKey((key) => {
    if (key === 'inputs') start = reader.position;
    if (key === 'signature_name') name = reader.readString();
    else reader.jumpValue();
  });
  reader.expectEnd();

  const signature = namedSignature(name, reading);
  reader.position = start;
  const sent = signature.optionalInputs ? withInputsNamed(signature, keysAhead(reader, 'inputs')) : signature;
  const inputs = readColumns(reader, sent, reading.servable.config);
  return toRecords({ inputs, signature }, reading);
}

/**
 * Gives a record for each row of a request, if its rows are independent and the results are lines. Else it is one
 * record.
 */
function toRecords(
  request: InputRecord & { inputs: NamedTensors; signature: Signature },
  { servable, output }: ShardReading,
): InputRecord[] {
  const { inputs, signature } = request;
  const counts = new Set<number | undefined>();
  for (const [name, { shape }] of inputs) {
    const spec = signature.inputs.find((input) => input.name === name);
    if (spec === undefined || shape.length > 0 || !isSharedInput(signature, spec)) counts.add(shape[0]);
  }
  const [rows] = counts;
  const isCut =
    output !== 'pb' && counts.size === 1 && rows && (rows === 1 || servable.batched.has(signature.name));
  if (!isCut || rows > LIMITS.stringElements) return [request];
  return Array.from({ length: rows }, (_, row) => ({ ...request, row }));
}

/** Writes a `PredictResponse`. Its request was one record, whose one row of each output is that whole output. */
export function responseWriter(
  model: Pick<Servable, 'name' | 'version'>,
  signature: Signature,
): ResultWriter {
  const responses: Uint8Array[] = [];
  return {
    length: 0,
    add(_number: number, record: InputRecord, prediction: Prediction): void {
      const outputs = mapTensors(prediction.outputs, (row) => ({ ...row, shape: row.shape.slice(1) }));
      const spec = {
        name: model.name,
        version: model.version,
        signature: (record.signature ?? signature).name,
      };
      responses.push(encodePredictResponse(spec, outputs));
    },
    take: (): Uint8Array[] => responses.splice(0),
  };
}
