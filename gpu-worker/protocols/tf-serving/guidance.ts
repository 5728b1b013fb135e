import { quote, TensorlaneError } from '../../../contracts/errors.ts';
import { type Choices, defaultSignature } from '../../servable/call.ts';
import { JsonWriter } from '../../tensor/json/writer.ts';
import { sampleFeatures, sampleInputs } from '../../tensor/sample.ts';
import { formatSpecs, type Signature } from '../../tensor/signature.ts';
import { elementCount } from '../../tensor/tensor.ts';

/** A request with more elements than this would bury the message. */
const MAX_SAMPLE_ELEMENTS = 400;

/** Adds to a refusal what the model takes, and a request that it would accept. */
export function withGuidance(cause: unknown, servable: Choices, signature: Signature): unknown {
  if (!(cause instanceof TensorlaneError)) return cause;
  const { name, version } = servable;
  const sample = sampleRequest(servable, signature);
  const next = sample
    ? `A valid request: ${sample}`
    : `For a valid request, open /docs or run: tensorlane inspect ${name}`;
  const takes =
    signature.takes === 'json' ? '{"instances": [...]}, with any JSON values' : formatSpecs(signature.inputs);
  const message = `${cause.message} ${name} version ${version} takes ${takes}. ${next}`;
  return new TensorlaneError(cause.kind, message, { cause });
}

function sampleRequest(servable: Choices, signature: Signature): string | undefined {
  if (signature.takes === 'json')
    return servable.config.example && `{"instances":[${servable.config.example[0]}]}`;
  const elements = signature.inputs.map(({ shape = [] }) => Math.abs(elementCount(shape)));
  const takesFiles = signature.takes === 'image' || signature.takes === 'audio';
  if (takesFiles || elements.reduce((sum, count) => sum + count, 0) > MAX_SAMPLE_ELEMENTS) return undefined;

  const writer = new JsonWriter().raw('{');
  if (signature !== defaultSignature(servable))
    writer.raw(`"signature_name":${quote(signature.name, 1000)},`);
  const asFeatures = signature.parsesExamples && signature.inputs.length === 1;
  const tensors = asFeatures
    ? sampleFeatures(signature.features ?? [])
    : sampleInputs(signature, 1, { freeSize: 2 });
  writer.raw(asFeatures ? '"instances":[{' : '"inputs":{');
  for (const [index, [name, tensor]] of [...tensors].entries())
    writer.raw(`${index > 0 ? ',' : ''}${JSON.stringify(name)}:`).tensor(tensor);
  writer.raw(asFeatures ? '}]}' : '}}');
  return Buffer.concat(writer.take()).toString();
}
