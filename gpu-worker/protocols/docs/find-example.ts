import { kindOf, messageOf } from '../../../contracts/errors.ts';
import type { SignatureDocs } from '../../../contracts/openapi/model-docs.ts';
import type { Servable } from '../../servable/servable.ts';
import type { Signature } from '../../tensor/signature.ts';
import type { NamedTensors } from '../../tensor/tensor.ts';
import { candidatesFor, MAX_EXAMPLE_ELEMENTS } from './candidates.ts';
import { writeExample } from './example-body.ts';

export interface Finding extends Pick<SignatureDocs, 'example' | 'problem' | 'takes'> {
  readonly inputs?: NamedTensors;
  readonly outputs?: NamedTensors;
}

/** Tries made-up inputs until the model answers one. Declared shapes alone often mislead. */
export async function findExample(
  servable: Servable,
  signature: Signature,
  isDefault: boolean,
): Promise<Finding> {
  if (signature.unsupported !== undefined) return { problem: signature.unsupported };
  const refusals: string[] = [];
  for await (const { inputs, takes } of candidatesFor(signature, refusals)) {
    try {
      const outputs =
        signature.statefulOp === undefined
          ? await servable.infer({ signature, inputs, priority: 'background' })
          : undefined;
      return { example: writeExample(signature, isDefault, inputs, outputs), takes, inputs, outputs };
    } catch (error) {
      // These say nothing of the inputs, and must not be remembered as if they did.
      if (kindOf(error) === 'busy' || kindOf(error) === 'unavailable') throw error;
      refusals.push(messageOf(error));
    }
  }
  const problem =
    refusals.length === 0
      ? `Its inputs have over ${MAX_EXAMPLE_ELEMENTS} elements, too many to write out.`
      : `The model refused every made-up input, first with: ${refusals[0]}`;
  return { problem, takes: signature.takes };
}
