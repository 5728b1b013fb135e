import { quote, quoteAll } from '../../contracts/errors.ts';
import type { ModelDocs, SignatureDocs, TensorDocs } from '../../contracts/openapi/model-docs.ts';
import { formatShape } from '../../gpu-worker/index.ts';

type Signatures = Pick<ModelDocs, 'defaultSignature' | 'signatures'>;

/** Each way in which a caller of the `old` version may fail on the `next`. Only interfaces are compared. */
export function breakingChanges(old: Signatures, next: Signatures): string[] {
  const named = (name: string | undefined): SignatureDocs | undefined =>
    next.signatures.find((signature) => signature.name === name);
  return old.signatures.flatMap((before) => {
    const isDefault = before.name === old.defaultSignature;
    const after = named(isDefault ? next.defaultSignature : before.name);
    if (after !== undefined) {
      const where = isDefault ? '' : `in signature ${quote(before.name)}, `;
      return [...inputChanges(before, after), ...outputChanges(before, after)].map((text) => where + text);
    }
    if (isDefault) return ['calls that name no signature have none to go to'];
    return [`signature ${quote(before.name)} is gone`];
  });
}

function inputChanges(before: SignatureDocs, after: SignatureDocs): string[] {
  if (before.takes !== undefined && before.takes !== after.takes)
    return [`it no longer takes raw ${before.takes}`];
  const changed = before.inputs.flatMap((was) => {
    const now = after.inputs.find(({ name }) => name === was.name);
    if (now === undefined) return [`input ${quote(was.name)} is gone`];
    if (was.optional && !now.optional) return [`input ${quote(was.name)} is now required`];
    return was.dtype === now.dtype && covers(now, was) ? [] : [changeOf('input', was, now)];
  });
  const added = after.inputs
    .filter(({ name, optional }) => !optional && !before.inputs.some((was) => was.name === name))
    .map(({ name }) => `input ${quote(name)} is new and required`);
  return [...changed, ...added, ...featureChanges(before.features, after.features)];
}

function featureChanges(before: SignatureDocs['features'], after: SignatureDocs['features'] = []): string[] {
  if (before === undefined) return [];
  return after.flatMap((now) => {
    const was = before.find(({ name }) => name === now.name);
    if (now.required && !was?.required) return [`feature ${quote(now.name)} is now required`];
    const same = was === undefined || (was.dtype === now.dtype && (now.length ?? was.length) === was.length);
    return same ? [] : [`feature ${quote(now.name)} has another type or length`];
  });
}

function outputChanges(before: SignatureDocs, after: SignatureDocs): string[] {
  const changed = before.outputs.flatMap((was) => {
    const now = after.outputs.find(({ name }) => name === was.name);
    if (now === undefined) return [`output ${quote(was.name)} is gone`];
    return was.dtype === now.dtype && covers(was, now) ? [] : [changeOf('output', was, now)];
  });
  // TensorFlow Serving's REST API gives a lone output bare, and several under their names.
  if (before.outputs.length !== 1 || after.outputs.length <= 1) return changed;
  const names = quoteAll(after.outputs.map(({ name }) => name));
  return [...changed, `each prediction was a bare value, and is now an object with ${names}`];
}

/** Whether every tensor that fits `narrow` also fits `wide`. A shape that is not known is not held against it. */
function covers(wide: TensorDocs, narrow: TensorDocs): boolean {
  const [outer, inner] = [wide.shape, narrow.shape];
  if (outer === undefined || inner === undefined) return true;
  return outer.length === inner.length && outer.every((size, axis) => size < 0 || size === inner[axis]);
}

function changeOf(kind: string, was: TensorDocs, now: TensorDocs): string {
  const [from, to] = [was, now].map(({ dtype, shape }) => `${dtype} ${formatShape(shape)}`);
  return `${kind} ${quote(was.name)} was ${from}, and is now ${to}`;
}
