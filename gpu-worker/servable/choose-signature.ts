import { quote, quoteAll, TensorlaneError } from '../../contracts/errors.ts';
import type { ServingConfig } from '../config/serving-config.ts';
import { DEFAULT_SIGNATURE, type Signature } from '../tensor/signature.ts';
import type { Servable } from './servable.ts';

/** As much of a servable as it takes to read a call to it. */
export interface Choices extends Pick<Servable, 'name' | 'version' | 'signatures'> {
  readonly config: ServingConfig;
}

/** What a call that names no signature gets: the configured one, else `serving_default`, else the only one. */
export function defaultSignature({
  signatures,
  config,
}: Omit<Choices, 'name' | 'version'>): Signature | undefined {
  if (config.signature !== undefined) return signatures.get(config.signature);
  const usual = signatures.get(DEFAULT_SIGNATURE);
  if (usual !== undefined) return usual;
  // A model's own signature is not a second choice beside the one that prepares its inputs.
  const all = [...signatures.values()];
  const choices = all.filter((signature) => !all.some((other) => other.raw?.name === signature.name));
  return choices.length === 1 ? choices[0] : undefined;
}

export function takesStrings(servable: Choices): boolean {
  return defaultSignature(servable)?.inputs.some(({ dtype }) => dtype === 'string') ?? false;
}

/** The signature that a call names, or the default. Refuses with a list of those that exist. */
export function chooseSignature(servable: Choices, name?: string): Signature {
  // Many clients spell the default out.
  const unnamed = !name || (name === DEFAULT_SIGNATURE && !servable.signatures.has(name));
  const signature = unnamed ? defaultSignature(servable) : servable.signatures.get(name);
  if (signature === undefined) {
    throw new TensorlaneError(
      'precondition',
      `Serving signature name: ${quote(name || servable.config.signature || DEFAULT_SIGNATURE)} not found in signature def. ` +
        `${servable.name} version ${servable.version} has ${quoteAll(servable.signatures.keys())}. Name one of those.`,
    );
  }
  if (signature.unsupported === undefined) return signature;
  throw new TensorlaneError(
    'unsupported',
    `Signature ${quote(signature.name)} cannot be called: ${signature.unsupported}`,
  );
}
