/** Tells from a PyTorch file's listing, with no PyTorch at hand, what kind it is and which packages can load it. */
import { existsSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';
import type { Readable } from 'node:stream';
import type { Entry } from 'yauzl';
import { invalid, kindOf, messageOf, quote, type TensorlaneError } from '../../../contracts/errors.ts';
import { archiveBudget, readStart } from '../model-files.ts';
import { bareWeights, EXPORT_THE_MODEL } from '../refused-formats.ts';

/** Only an export names the version that wrote it. The other kinds get the newest that Tensorlane is tested with. */
export const USUAL_TORCH = 'torch<2.14';
/** Before PyTorch 1.6, `torch.save` wrote no zip file but a run of pickles, the first of a magic number. */
const OLD_PICKLE = '\x80\x02\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19';
/** A pickle of an object starts with the module and the name of its class. Protocols 4 and 5 spell that otherwise. */
const PICKLED_CLASS = /^\x80.c([\w.]+)\n([\w.]+)\n/;
/** Longer than any text that is searched for, which may lie across two chunks. */
const OVERLAP_CHARACTERS = 100;

export interface TorchFile {
  /** From `torch.export.save`, from `torch.jit.save`, or a module that `torch.save` pickled whole. */
  readonly kind: 'export' | 'script' | 'pickle';
  /** What to install, unless requirements.txt names it. */
  readonly packages: readonly string[];
  /** The packages that register ops which the model uses. */
  readonly imports: readonly string[];
}

type Open = (entry: Entry) => Promise<Readable>;

/** Rejects a file that no environment could serve, and says what to do. */
export async function inspectTorchFile(path: string): Promise<TorchFile> {
  const name = quote(basename(path));
  if ((await readStart(path, OLD_PICKLE.length)) === OLD_PICKLE) throw bareWeights(path);
  const { default: yauzl } = await import('yauzl');
  try {
    const zip = await yauzl.openPromise(path, { autoClose: false });
    try {
      const spend = archiveBudget(path, 'Export a smaller model.');
      const entries: Entry[] = [];
      for await (const entry of zip.eachEntry()) {
        spend(entry.uncompressedSize);
        entries.push(entry);
      }
      return await inspectEntries(path, entries, (entry) => zip.openReadStreamPromise(entry));
    } finally {
      zip.close();
    }
  } catch (cause) {
    if (kindOf(cause) !== 'internal') throw cause;
    throw invalid(`${name} is cut short, or is not a file that PyTorch saved: ${messageOf(cause)}`);
  }
}

async function inspectEntries(path: string, entries: readonly Entry[], open: Open): Promise<TorchFile> {
  const name = quote(basename(path));
  const matching = (pattern: RegExp): Entry[] => entries.filter(({ fileName }) => pattern.test(fileName));

  const programs = matching(/^([^/]+\/models\/[^/]+|serialized_exported_program)\.json$/);
  if (programs.length > 0) {
    const found = await search(programs, open, /"torch_version": ?"\d+\.\d+\.|torch\.ops\.torchvision\./g);
    const version = /\d+\.\d+/.exec([...found].join())?.[0];
    return withVision(
      'export',
      version ? `torch==${version}.*` : USUAL_TORCH,
      found.has('torch.ops.torchvision.'),
    );
  }
  if (matching(/\/aotinductor\//).length > 0) {
    throw invalid(
      `${name} was compiled by AOTInductor for one kind of machine. Save the program that it was compiled from, with torch.export.save.`,
    );
  }
  if (matching(/^[^/]+\/constants\.pkl$/).length > 0) {
    const found = await search(matching(/^[^/]+\/code\/.*\.py$/), open, /\bops\.torchvision\./g);
    return withVision('script', USUAL_TORCH, found.size > 0);
  }

  const [pickle] = matching(/^[^/]+\/data\.pkl$/);
  if (pickle === undefined) throw invalid(`${name} is a zip file, but not one that PyTorch saved.`);
  const [, module, className] = PICKLED_CLASS.exec(await startOf(await open(pickle))) ?? [];
  if (module === undefined || /^(collections|torch\._utils)$/.test(module)) throw bareWeights(path);
  const [top = module] = module.split('.');
  const beside = (file: string): boolean => existsSync(join(dirname(path), file));
  const mayBeFound = /^torch(vision)?$/.test(top) || [`${top}.py`, top, 'requirements.txt'].some(beside);
  if (top === '__main__' || !mayBeFound) throw absentClass(name, module, className as string);
  return withVision('pickle', USUAL_TORCH, top === 'torchvision');
}

function withVision(kind: TorchFile['kind'], torch: string, usesTorchvision: boolean): TorchFile {
  const imports = usesTorchvision ? ['torchvision'] : [];
  return { kind, packages: [torch, ...imports], imports };
}

function absentClass(file: string, module: string, className: string): TensorlaneError {
  const remedy =
    module === '__main__'
      ? 'That was the script which saved it, and cannot be imported.'
      : `Put ${module.replaceAll('.', '/')}.py beside it, or name its package in requirements.txt.`;
  return invalid(
    `${file} is a pickle that needs the class ${className} from the module ${quote(module)}. ${remedy} ${EXPORT_THE_MODEL}`,
  );
}

/** Every distinct match in the entries, which may be too large to hold in memory. */
async function search(entries: readonly Entry[], open: Open, pattern: RegExp): Promise<Set<string>> {
  const found = new Set<string>();
  for (const entry of entries) {
    let text = '';
    for await (const chunk of await open(entry)) {
      text = text.slice(-OVERLAP_CHARACTERS) + (chunk as Buffer).toString('latin1');
      for (const [match] of text.matchAll(pattern)) found.add(match);
    }
  }
  return found;
}

async function startOf(stream: Readable): Promise<string> {
  for await (const chunk of stream) return (chunk as Buffer).toString('latin1');
  return '';
}
