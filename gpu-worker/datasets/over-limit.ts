import { TensorlaneError } from '../../contracts/errors.ts';

export function overLimit(what: string, maxBytes: number): TensorlaneError {
  return new TensorlaneError('too-large', `${what} is over the limit of ${maxBytes / 2 ** 20} MiB.`);
}
