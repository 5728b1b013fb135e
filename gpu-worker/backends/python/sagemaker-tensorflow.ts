/**
 * The handlers of SageMaker's TensorFlow Serving container around a SavedModel. The handlers run in Python and the model
 * in this process, and `tensorlane_host/sagemaker_tensorflow.py` tells how a call passes between them.
 */
import pLimit from 'p-limit';
import { httpStatusOf, invalid, messageOf, quote, quoteAll } from '../../../contracts/errors.ts';
import { runWithBareValues } from '../../tensor/bare-values.ts';
import { InstanceDecoder } from '../../tensor/json/instance-decoder.ts';
import { JsonReader, OPEN_OBJECT } from '../../tensor/json/reader.ts';
import { readColumn } from '../../tensor/json/tensor-builder.ts';
import { writePredictJson } from '../../tensor/json/writer.ts';
import { releaseOutputs } from '../../tensor/output-memory.ts';
import { DEFAULT_SIGNATURE, type Signature } from '../../tensor/signature.ts';
import type { NamedTensors, StringTensor, Tensor } from '../../tensor/tensor.ts';
import type { LoadOptions, TensorModel } from '../backend.ts';
import { listFiles } from '../model-files.ts';
import { savedModelBackend } from '../tensorflow/tensorflow-backend.ts';
import { loadInPython, type PythonModel } from './python-host.ts';

const TFS_REQUEST = 'tfs_request';
const RESUME = 'resume';

export async function loadAroundSavedModel(
  code: PythonModel,
  folder: string,
  options: LoadOptions,
): Promise<TensorModel> {
  const candidate = savedModelBackend.detect(await listFiles(folder, 2), {});
  const model = (await candidate?.load(folder, options)) as TensorModel;
  const python = await loadInPython(code, { ...options, gpu: undefined }).catch(async (error: unknown) => {
    await model.close();
    throw error;
  });
  const hosted = (name: string): Signature => python.signatures.get(name) as Signature;
  const offered = [...python.signatures.values()]
    .filter(({ name }) => name !== RESUME)
    .map((signature) => ({
      ...signature,
      outputs: signature.outputs.filter(({ name }) => name !== TFS_REQUEST),
    }));
  // The host holds one paused call at a time.
  const inTurn = pLimit(1);

  async function run(name: string, inputs: NamedTensors, outputs: readonly string[]): Promise<NamedTensors> {
    const wanted = [...outputs, TFS_REQUEST];
    for (let step = await python.run(hosted(name), inputs, wanted); ; ) {
      const [request] = (step.get(TFS_REQUEST) as StringTensor).data;
      if (request === undefined) return new Map([...step].filter(([output]) => output !== TFS_REQUEST));
      step = await python.run(hosted(RESUME), await replyTo(request, model), wanted);
    }
  }

  return {
    kind: 'tensor',
    format: code.format,
    device: model.device,
    tags: [],
    concurrency: 1,
    signatures: new Map(offered.map((signature) => [signature.name, signature])),
    run: ({ name }, inputs, outputs) => inTurn(run, name, inputs, outputs),
    close: () => python.close().finally(() => model.close()),
  };
}

/** The status and body that TensorFlow Serving would give. It never rejects, since the handler is waiting. */
async function replyTo(request: Uint8Array, model: TensorModel): Promise<NamedTensors> {
  const reply = (status: number, body: Uint8Array): NamedTensors =>
    new Map<string, Tensor>([
      ['status', { dtype: 'string', shape: [1], data: [Buffer.from(String(status))] }],
      ['body', { dtype: 'string', shape: [1], data: [body] }],
    ]);
  try {
    return reply(200, await predict(request, model));
  } catch (error) {
    return reply(httpStatusOf(error), Buffer.from(JSON.stringify({ error: messageOf(error) })));
  }
}

async function predict(request: Uint8Array, model: TensorModel): Promise<Buffer> {
  const body = new JsonReader(request);
  const members = new Map<string, JsonReader>();
  body.eachKey((key) => {
    members.set(key, new JsonReader(request, body.position));
    body.jumpValue();
  });
  const name = members.get('signature_name')?.readString() || DEFAULT_SIGNATURE;
  const signature = model.signatures.get(name);
  if (signature === undefined)
    throw invalid(`The model has no signature ${quote(name)}. It has ${quoteAll(model.signatures.keys())}.`);
  const format = members.has('instances') ? 'instances' : 'inputs';
  const reader = members.get(format);
  if (reader === undefined) throw invalid("Missing 'inputs' or 'instances' key.");

  const given = format === 'instances' ? readRows(reader, signature) : readColumns(reader, signature);
  const names = signature.outputs.map((spec) => spec.name);
  const outputs = await runWithBareValues(signature, given, (inputs) => model.run(signature, inputs, names));
  try {
    return Buffer.concat(writePredictJson(format, [outputs], false).pieces);
  } finally {
    releaseOutputs(outputs);
  }
}

function readRows(reader: JsonReader, signature: Signature): NamedTensors {
  const decoder = new InstanceDecoder(signature);
  reader.eachItem(() => {
    const mismatch = decoder.add(reader);
    if (mismatch !== undefined) throw invalid(mismatch);
  });
  if (decoder.rows === 0) throw invalid('"instances" is empty. Send at least one.');
  return decoder.take();
}

function readColumns(reader: JsonReader, { inputs: specs }: Signature): NamedTensors {
  const inputs = new Map<string, Tensor>();
  const [only] = specs.length === 1 ? specs : [];
  if (only !== undefined && (reader.peek() !== OPEN_OBJECT || reader.firstKey() === 'b64'))
    return inputs.set(only.name, readColumn(reader, only, undefined));
  reader.eachKey((key) => {
    const spec = specs.find(({ name }) => name === key);
    if (spec === undefined) reader.skipValue();
    else inputs.set(key, readColumn(reader, spec, undefined));
  });
  for (const { name, defaultValue } of specs) {
    const tensor = inputs.get(name) ?? defaultValue;
    if (tensor === undefined) throw invalid(`input ${quote(name)} is missing.`);
    inputs.set(name, tensor);
  }
  return inputs;
}
