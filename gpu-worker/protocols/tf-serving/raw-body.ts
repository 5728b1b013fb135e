import { isUtf8 } from 'node:buffer';
import { invalid } from '../../../contracts/errors.ts';
import { chooseSignature } from '../../servable/choose-signature.ts';
import type { Servable } from '../../servable/servable.ts';
import { DATA_URL, imageTypeOf, undecodedFormatOf } from '../../tensor/images/image-type.ts';
import { PICTURE_REMEDY, TEXT_REMEDY } from '../../tensor/json/tensor-builder.ts';
import { formatSpecs } from '../../tensor/signature.ts';
import type { HttpRequest } from '../../transport/http/exchange.ts';
import { isForm, readForm } from '../../transport/http/form.ts';
import type { PredictBody } from './predict-body.ts';

const DESCRIPTIONS = { image: 'a picture', text: 'plain text', form: 'a form' } as const;

/** Reads a body that is an image or a text as one instance, and a form as several. Returns nothing for JSON. */
export function readRawBody(
  { body, headers, query }: HttpRequest,
  servable: Servable,
): PredictBody | Promise<PredictBody> | undefined {
  const type = headers['content-type'] ?? '';
  const kind = kindOfBody(body, type, servable);
  if (kind === undefined) return undefined;

  const parameters = new URLSearchParams(query);
  const signature = chooseSignature(servable, parameters.get('signature_name') ?? undefined);
  const [input, second] = signature.inputs;
  if (input?.dtype !== 'string' || second !== undefined) {
    throw invalid(
      `The body is ${DESCRIPTIONS[kind]}, but ${servable.name} version ${servable.version} takes ` +
        `${formatSpecs(signature.inputs)}, as {"instances": [...]}. ${kind === 'text' ? TEXT_REMEDY : PICTURE_REMEDY}`,
    );
  }
  const bodyOf = (files: Uint8Array[]): PredictBody => {
    const data = signature.takes === 'text' ? files.map(withoutByteOrderMark) : files;
    const isScalar = input.shape?.length === 0 && data.length === 1;
    const shape = isScalar ? [] : [data.length, ...(input.shape?.slice(1).map(() => 1) ?? [])];
    return {
      signature,
      groups: [new Map([[input.name, { dtype: 'string', shape, data }]])],
      format: isScalar ? 'inputs' : 'instances',
      outputFilter: parameters.getAll('output_filter'),
    };
  };
  return kind === 'form' ? readForm(body, type).then(bodyOf) : bodyOf([body]);
}

/** An editor's mark belongs to the file, and a tokenizer would read it as text. */
function withoutByteOrderMark(file: Uint8Array): Uint8Array {
  return file[0] === 0xef && file[1] === 0xbb && file[2] === 0xbf ? file.subarray(3) : file;
}

/** The content type alone says little: `fetch` sends JSON as text/plain, and curl sends anything as a form. */
function kindOfBody(body: Buffer, type: string, servable: Servable): keyof typeof DESCRIPTIONS | undefined {
  if (body.length === 0 || body[0] === 0x7b) return undefined;
  const start = body.toString('utf8', 0, 256);
  if (/^\uFEFF?\s*\{/.test(start)) return undefined;
  if (isForm(type)) return 'form';
  if (type.startsWith('image/') || imageTypeOf(body) !== undefined) return 'image';

  const takes = [...servable.signatures.values()].map((signature) => signature.takes);
  if (takes.includes('image') && (DATA_URL.test(start) || undecodedFormatOf(body))) return 'image';
  // A JSON list of sentences must be refused, not taken for one sentence.
  if (type.includes('json') || /^\uFEFF?\s*\[\s*["[{]/.test(start)) return undefined;
  return (type.startsWith('text/plain') || takes.includes('text')) && isUtf8(body) ? 'text' : undefined;
}
