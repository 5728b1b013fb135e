import { quote, quoteAll, TensorlaneError } from '../../contracts/errors.ts';
import { closest } from '../config/explain-issue.ts';
import type { Logger } from '../platform/log.ts';
import type { Servable } from '../servable/servable.ts';
import { readDefault } from '../tensor/defaults.ts';
import { everyInput, formatSpecs, type TensorSpec } from '../tensor/signature.ts';
import { ValueError } from '../tensor/values.ts';
import type { FoundModel, FoundVersion } from './layout.ts';
import { placeOfDefault } from './read-config.ts';

/** Fails a load whose `defaults` do not fit the model. `folders` are where `model.yaml` may be, the nearest first. */
export async function checkDefaults(
  { config: { defaults = {} }, signatures }: Pick<Servable, 'config' | 'signatures'>,
  folders: readonly (FoundModel | FoundVersion)[],
  log: Logger,
): Promise<void> {
  const inputs = [...signatures.values()].flatMap(everyInput);
  const names = [...new Set(inputs.map(({ name }) => name))];
  const withoutDefault = names.filter((name) => !Object.hasOwn(defaults, name));

  for (const name of Object.keys(defaults)) {
    const explain = async (problem: string): Promise<string> =>
      `${await placeOfDefault(folders, name)}: the default of ${quote(name)} ${problem}`;
    const misfits = inputs
      .filter((input) => input.name === name)
      .map((input) => misfit(defaults[name], input));
    // Signatures may give one name to inputs of different types, and a default need suit only one of them.
    if (misfits.includes(undefined)) continue;
    if (misfits[0] !== undefined) throw new TensorlaneError('invalid', await explain(misfits[0]));

    const unknown = `is for no input. The inputs are ${quoteAll(names)}.`;
    const meant = name.length > 2 ? closest(name, withoutDefault) : undefined;
    if (meant !== undefined)
      throw new TensorlaneError('invalid', await explain(`${unknown} Did you mean ${meant}?`));
    // One model.yaml serves every version, and another version may have this input.
    log.warn(await explain(unknown));
  }
}

function misfit(stated: unknown, input: TensorSpec): string | undefined {
  const read = readDefault(stated, input);
  return read instanceof ValueError
    ? `does not fit input ${formatSpecs([input])}: ${read.message}.`
    : undefined;
}
