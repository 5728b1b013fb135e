/** Runs a Keras file in the Keras that wrote it. The Python side is `tensorlane_host/keras_model.py`. */
import { basename, dirname } from 'node:path';
import { quote, TensorlaneError } from '../../../contracts/errors.ts';
import type { PythonNeeds } from '../../platform/python/requirements.ts';
import type { LoadOptions, TensorModel } from '../backend.ts';
import { loadInPython, needsIn } from '../python/python-host.ts';
import type { KerasLayer } from './architecture.ts';
import { type KerasModel, withKerasFile } from './keras-file.ts';
import { isTranslatable } from './network.ts';

/** The extra brings NVIDIA's libraries, and is left out of a lock for a CPU. */
const TENSORFLOW = 'tensorflow[and-cuda]';
/** From this release on, Keras 2 is the package `tf-keras`, which also reads the files of all before it. */
const FIRST_TF_KERAS = 16;

/** What `push` must lock. It goes by the architecture alone, so that it needs no runtime. */
export async function needsUnlessTranslatable(path: string): Promise<PythonNeeds | undefined> {
  const model = await withKerasFile(path, (read) => read);
  return isTranslatable(model.architecture, model.kerasMajor) ? undefined : needsOf(path, model);
}

export async function loadKerasInPython(path: string, options: LoadOptions): Promise<TensorModel> {
  const model = await withKerasFile(path, (read) => read);
  const { architecture, kerasMajor, weightsOnly } = model;
  const needs = await needsOf(path, model);
  const pythons = pythonsFor(path, architecture);
  const source = { architecture, kerasMajor, weightsOnly, pythons, declared: options.declared };
  return loadInPython(
    { format: 'keras', module: 'keras_model', directory: dirname(path), path, needs, source },
    options,
  );
}

async function needsOf(path: string, model: KerasModel): Promise<PythonNeeds> {
  const needs = await needsIn(dirname(path), packagesFor(model));
  return { ...needs, python: pythonsFor(path, model.architecture)?.[0] };
}

function packagesFor({ kerasMajor, kerasVersion }: KerasModel): string[] {
  const [release, minor] = /^\d+\.(\d+)\.\d+/.exec(kerasVersion) ?? [];
  if (kerasMajor >= 3) return [release ? `keras==${release}` : 'keras>=3', TENSORFLOW];
  return [Number(minor) >= FIRST_TF_KERAS ? `tf-keras==2.${minor}.*` : 'tf-keras', TENSORFLOW];
}

/**
 * The Pythons that can run a model's Lambda layers, if it has any. Keras stores such a function as bytecode and does
 * not say of which Python. Another Python could crash on it, or compute something else.
 */
function pythonsFor(path: string, architecture: KerasLayer): readonly string[] | undefined {
  // Base64 of a marshalled code object. Its lines are broken, and the JSON has those breaks escaped.
  const stored = JSON.stringify(architecture).match(/(?<=")[4Y]w[A-P]AAA(?:[\w+/=]|\\n){50,}(?=")/g) ?? [];
  const [first, ...others] = stored.map((text) =>
    writersOf(Buffer.from(text.replaceAll('\\n', ''), 'base64')),
  );
  const pythons = first?.filter((python) => others.every((writers) => writers.includes(python)));
  if (pythons?.length !== 0) return pythons;
  throw new TensorlaneError(
    'unsupported',
    `${quote(basename(path))} has a Lambda layer, stored as the bytecode of a Python that cannot be told or is too old. ` +
      'Where it was trained, export it as a SavedModel with model.export(path), and serve that.',
  );
}

/** By the opcode of RESUME, with which every function starts from Python 3.11 on. */
const BY_RESUME: Readonly<Record<number, string>> = { 149: '3.13', 128: '3.14' };
const RESUME_OF_311_AND_312 = 151;
/** For the opcodes whose inline caches changed, how many follow each in Python 3.11. */
const CACHES_IN_311: Readonly<Record<number, number>> = { 25: 4, 106: 4, 107: 2, 116: 5, 171: 4 };
/** CACHE, UNARY_NEGATIVE, RETURN_VALUE, LOAD_CONST, BUILD_TUPLE, BUILD_LIST, BINARY_OP, LOAD_FAST and RESUME. */
const ALIKE_IN_311_AND_312: ReadonlySet<number> = new Set([0, 11, 83, 100, 102, 103, 122, 124, 151]);
/** The jumps of Python 3.8 to 3.10, of which 3.10 counts the targets otherwise. */
const OLD_JUMPS: ReadonlySet<number> = new Set([93, 110, 111, 112, 113, 114, 115, 121, 122, 143]);

/** The Pythons in which a marshalled function means what it did where it was written, the likeliest first. */
export function writersOf(marshalled: Buffer): readonly string[] {
  // After the type come six counts in Python 3.8 to 3.10, and five in the others. Then comes the code, as bytes.
  const start = [21, 25].find((at) => ((marshalled[at] ?? 0) & 0x7f) === 's'.charCodeAt(0));
  if (start === undefined) return [];
  const code = marshalled.subarray(start + 5, start + 5 + marshalled.readUInt32LE(start + 1));
  const opcodes = [...code].filter((_, at) => at % 2 === 0);
  if (start === 25) return opcodes.some((opcode) => OLD_JUMPS.has(opcode)) ? [] : ['3.10', '3.9'];

  // A closure first copies its variables, with an opcode whose argument is their count. RESUME's argument is zero.
  const resume = opcodes[code[1] === 0 ? 0 : 1] ?? 0;
  if (resume !== RESUME_OF_311_AND_312) return resume in BY_RESUME ? [BY_RESUME[resume] as string] : [];
  const telling = opcodes.findIndex((opcode) => opcode in CACHES_IN_311);
  // Only Python 3.12 has BINARY_SLICE, 26, which is all that many functions hold.
  if (opcodes.includes(26)) return ['3.12'];
  if (telling < 0) return opcodes.every((opcode) => ALIKE_IN_311_AND_312.has(opcode)) ? ['3.12', '3.11'] : [];
  const caches = opcodes.slice(telling + 1).findIndex((opcode) => opcode !== 0);
  return [caches === CACHES_IN_311[opcodes[telling] as number] ? '3.11' : '3.12'];
}
