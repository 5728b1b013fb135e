import { isUtf8 } from 'node:buffer';
import { invalid } from '../../../contracts/errors.ts';
import { imageTypeOf } from '../../images/image-type.ts';
import { chooseSignature } from '../../scheduling/choose-signature.ts';
import type { Servable } from '../../scheduling/servable.ts';
import { PICTURE_REMEDY, TEXT_REMEDY } from '../../tensor/json/tensor-builder.ts';
import { formatSpecs } from '../../tensor/signature.ts';
import type { HttpRequest } from '../http/exchange.ts';
import type { PredictBody } from './predict-body.ts';

/** Reads a picture or a text that is the whole body as one instance. Returns nothing for JSON. */
export function readRawBody(
  { body, headers, query }: HttpRequest,
  servable: Servable,
): PredictBody | undefined {
  // The content type alone says little: `fetch` sends JSON as text/plain, and curl sends anything as a form.
  if (body.length === 0 || body[0] === 0x7b) return undefined;
  const start = body.toString('utf8', 0, 256);
  if (/^\uFEFF?\s*\{/.test(start)) return undefined;
  const type = headers['content-type'] ?? '';
  const isImage = type.startsWith('image/') || imageTypeOf(body) !== undefined;
  // A JSON list of sentences must be refused, not taken for one sentence.
  const mayBeText = !type.includes('json') && !/^\uFEFF?\s*\[\s*["[{]/.test(start);
  const isText =
    mayBeText &&
    (type.startsWith('text/plain') ||
      [...servable.signatures.values()].some(({ takes }) => takes === 'text'));
  if (!isImage && !(isText && isUtf8(body))) return undefined;

  const parameters = new URLSearchParams(query);
  const signature = chooseSignature(servable, parameters.get('signature_name') ?? undefined);
  const [input, second] = signature.inputs;
  if (input?.dtype !== 'string' || second !== undefined) {
    throw invalid(
      `The body is ${isImage ? 'a picture' : 'plain text'}, but ${servable.name} version ${servable.version} takes ` +
        `${formatSpecs(signature.inputs)}, as {"instances": [...]}. ${isImage ? PICTURE_REMEDY : TEXT_REMEDY}`,
    );
  }
  const shape = input.shape?.map(() => 1) ?? [1];
  return {
    signature,
    groups: [new Map([[input.name, { dtype: 'string', shape, data: [body] }]])],
    format: shape.length > 0 ? 'instances' : 'inputs',
    outputFilter: parameters.getAll('output_filter'),
  };
}
