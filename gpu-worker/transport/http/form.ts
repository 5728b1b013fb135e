import { invalid, quote, TensorlaneError } from '../../../contracts/errors.ts';
import { parseForm } from '../../../contracts/http/bodies.ts';
import { LIMITS } from '../../../contracts/limits.ts';

/** The instances in a multipart form: its files in order, or else the values of its only field. */
export async function readForm(body: Buffer, contentType: string): Promise<Buffer[]> {
  const parts = [...(await readFormFields(body, contentType))];
  const [first] = parts;
  if (first === undefined) throw invalid('The form is empty. Send at least one file.');

  const hasFiles = parts.some(([, value]) => typeof value !== 'string');
  const stray = parts.find(([name, value]) => typeof value === 'string' && (hasFiles || name !== first[0]));
  if (stray !== undefined) {
    throw invalid(
      `The form's field ${quote(stray[0])} would be ignored. A form holds files, or the values of one field, ` +
        'each as one instance. Send anything else as {"instances": [...]}.',
    );
  }
  return Promise.all(
    parts.map(async ([, value]) =>
      typeof value === 'string' ? Buffer.from(value) : Buffer.from(await value.arrayBuffer()),
    ),
  );
}

/** The parts of a multipart form, by name. */
export function readFormFields(body: Buffer, contentType: string): Promise<FormData> {
  checkParts(body, contentType);
  return parseForm(body, contentType);
}

function checkParts(body: Buffer, contentType: string): void {
  const [, boundary] = /boundary="?([^";]+)/i.exec(contentType) ?? [];
  if (boundary === undefined) return;
  const delimiter = `\r\n--${boundary.trim()}`;
  for (let parts = 0, at = body.indexOf(delimiter); at >= 0; at = body.indexOf(delimiter, at + 1)) {
    if (++parts > LIMITS.formParts)
      throw new TensorlaneError(
        'too-large',
        `The form has over ${LIMITS.formParts} parts. Send them in several requests.`,
      );
  }
}
