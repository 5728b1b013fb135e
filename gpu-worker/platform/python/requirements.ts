/** Reads a `requirements.txt` as people save it, into a form that means the same on every machine. */
import { createHash } from 'node:crypto';
import { createReadStream } from 'node:fs';
import { readdir, readFile, stat } from 'node:fs/promises';
import { basename, dirname, join, relative, resolve } from 'node:path';
import { pipeline } from 'node:stream/promises';
import { invalid, quote, type TensorlaneError } from '../../../contracts/errors.ts';
import { decodeText } from '../decode-text.ts';

export interface PythonNeeds {
  /** The lines of a `requirements.txt`: the user's, or those that the format and the file's version imply. */
  readonly requirements: readonly string[];
  /** Packages that the host or the format needs, added unless `requirements` names that package. */
  readonly defaults?: readonly string[];
  /** Takes the place of `defaults` on a GPU, for a model that another engine runs there. */
  readonly gpuDefaults?: readonly string[];
  /** Such as `3.11`, if the model's files name one. */
  readonly python?: string;
  /** Where the `requirements.txt` lies, for the files that it names. @default the version's folder */
  readonly folder?: string;
}

export interface Requirement {
  /** In the normal form of PEP 503. */
  readonly name: string;
  /** As uv takes it, with its extras and its marker. */
  readonly text: string;
  /** The `sha256:` hashes that the line allows. With none, it allows any. */
  readonly hashes: readonly string[];
}

export interface Requirements {
  readonly packages: readonly Requirement[];
  readonly constraints: readonly Requirement[];
  readonly defaults: readonly Requirement[];
  readonly gpuDefaults?: readonly Requirement[];
  /** Lines such as `--extra-index-url URL`. */
  readonly options: readonly string[];
  /** The model's own folders of wheels, as absolute paths. */
  readonly wheelFolders: readonly string[];
  /** The model's files that were read or may be installed, as absolute paths. */
  readonly files: readonly string[];
  /** Such as `3.11`. */
  readonly python?: string;
  /** Changes with all of the above but the defaults, and not with comments, order or where the model lies. */
  readonly digest: string;
}

/** The Pythons that can host a model, in the order in which they are tried when the model names none. */
export const PYTHONS: readonly string[] = ['3.12', '3.13', '3.11', '3.10', '3.14', '3.9'];

/** The packages that are built for one device, and their names on conda-forge. */
export const TORCH_PACKAGES: ReadonlyMap<string, string> = new Map([
  ['torch', 'pytorch'],
  ['torchvision', 'torchvision'],
  ['torchaudio', 'torchaudio'],
]);

/** What a build for NVIDIA GPUs pulls in, and has no use for on a CPU. */
export const CUDA_PACKAGE: RegExp =
  /^(nvidia-(cublas|cuda|cudnn|cufft|cufile|curand|cusolver|cusparse|cusparselt|nccl|nvjitlink|nvshmem|nvtx)(-.*)?|cuda-(bindings|pathfinder|toolkit)|triton)$/;

const MAX_FILE_BYTES = 2 ** 20;
const MAX_FILES = 32;
/** Extras, then a URL or a list of versions, then a marker. */
const AFTER_NAME = /^(\[[^\]]*\] ?)?(@.*|\(?((===?|[<>]=?|[~!]=) ?v?\d[\w.*+!-]*( ?, ?)?)*\)? ?(;.*)?)$/;
const OPTION_NAMES: Readonly<Record<string, string>> = {
  '-r': '--requirement',
  '-c': '--constraint',
  '-i': '--index-url',
  '-f': '--find-links',
  '-e': '--editable',
};
const BUILD_A_WHEEL =
  'Only wheels are installed. Build one with "pip wheel", put it in the model\'s folder, and name that file instead.';

/** The lines of a file in UTF-8 or UTF-16, for `PythonNeeds.requirements`. */
export async function readRequirementsFile(path: string): Promise<string[]> {
  const { size } = await stat(path);
  if (size > MAX_FILE_BYTES) {
    throw invalid(
      `${basename(path)} has ${size} bytes, and a list of requirements may have ${MAX_FILE_BYTES}.`,
    );
  }
  return decodeText(await readFile(path), basename(path)).split(/\r\n|\r|\n/);
}

export async function parseNeeds(needs: PythonNeeds, directory: string): Promise<Requirements> {
  const folder = resolve(directory, needs.folder ?? '.');
  const reader = new Reader(isInside(directory, folder) ? resolve(directory) : folder);
  await reader.read(needs.requirements, folder, reader.packages);

  // `xgboost-cpu` and `xgboost` install the same files, so naming one is naming the other.
  const family = (name: string): string => name.replace(/-(cpu|gpu)$/, '');
  const named = new Set(reader.packages.map(({ name }) => family(name)));
  const unnamed = (lines: readonly string[]): Requirement[] =>
    lines.map(parseRequirement).filter(({ name }) => !named.has(family(name)));
  const defaults = unnamed(needs.defaults ?? []);
  const gpuDefaults = needs.gpuDefaults && unnamed(needs.gpuDefaults);
  // `pip freeze` lists the CUDA libraries of one build of PyTorch. The build that is installed pins its own.
  const isKept = ({ name }: Requirement): boolean => !(named.has('torch') && CUDA_PACKAGE.test(name));
  const [packages, constraints] = [reader.packages.filter(isKept), reader.constraints.filter(isKept)];
  const { options } = reader;
  const wheelFolders = [...reader.wheelFolders];
  const python = needs.python === undefined ? undefined : minorVersionOf(needs.python);

  const sorted = (list: readonly Requirement[]): string[] =>
    list.map(({ text, hashes }) => [text, ...hashes].join(' ')).sort();
  const wheels = await wheelsIn(wheelFolders);
  // A wheel that is built again keeps its name, so its content must count.
  const identity = [
    sorted(packages),
    sorted(constraints),
    options,
    await Promise.all(wheels.map(sha256Of)),
    python,
  ];
  const digest = createHash('sha256').update(JSON.stringify(identity)).digest('hex');
  const files = [join(folder, 'requirements.txt'), ...reader.included, ...wheels];
  return { packages, constraints, defaults, gpuDefaults, options, wheelFolders, files, python, digest };
}

/** The requirements with the defaults that apply on a device. */
export function onDevice(requirements: Requirements, device: 'cpu' | 'gpu'): Requirements {
  const { defaults, gpuDefaults = defaults } = requirements;
  return device === 'gpu' ? { ...requirements, defaults: gpuDefaults } : requirements;
}

/** Collects the lines of a file, and of those that it includes. None may lie outside `root`. */
class Reader {
  readonly packages: Requirement[] = [];
  readonly constraints: Requirement[] = [];
  readonly options: string[] = [];
  readonly wheelFolders = new Set<string>();
  readonly included: string[] = [];
  private readonly root: string;

  constructor(root: string) {
    this.root = root;
  }

  async read(lines: readonly string[], folder: string, into: Requirement[]): Promise<void> {
    for (const line of logicalLines(lines)) {
      if (line.startsWith('-')) await this.readOption(line, folder, into);
      // Ubuntu's `pip freeze` lists this package, which does not exist.
      else if (!/^pkg[-_]resources==0\.0\.0$/.test(line)) into.push(await this.readPackage(line, folder));
    }
  }

  private async readPackage(line: string, folder: string): Promise<Requirement> {
    if (/(^|@\s*)(git|hg|svn|bzr)\+/.test(line)) throw refusal(line, `is source code. ${BUILD_A_WHEEL}`);
    if (/(^|@\s*)file:/.test(line)) {
      throw refusal(
        line,
        'is a path on the machine where "pip freeze" ran, and gives no version. Write NAME==VERSION, as "pip list --format=freeze" does.',
      );
    }
    const [, location, rest = ''] =
      /^(?:[\w.[\], -]+@\s*)?([^\s;@]*\/\S*?|\S+\.whl|\.)(;?\s.*)?$/.exec(line) ?? [];
    if (location === undefined) return parseRequirement(line);

    const [, name, version] = /([^/-]+)-([^/-]+)-[^/]+\.whl([?#].*)?$/.exec(location) ?? [];
    if (name === undefined) throw refusal(line, `is not a wheel. ${BUILD_A_WHEEL}`);
    if (isUrl(location)) return parseRequirement(line.startsWith(location) ? `${name} @ ${line}` : line);
    this.wheelFolders.add(dirname(await this.pathOf(location, folder, line)));
    return parseRequirement(`${name}==${version}${rest}`);
  }

  private async readOption(line: string, folder: string, into: Requirement[]): Promise<void> {
    const [, flag = '', quoted = ''] = /^(--[\w-]+|-\w)[\s=]*(.*)$/.exec(line) ?? [];
    const option = OPTION_NAMES[flag] ?? flag;
    const value = quoted.replace(/^(["'])(.*)\1$/, '$2');
    // Which build of PyTorch to install depends on the machine, so it is not the file's to choose.
    if (/^https?:\/\/download\.pytorch\.org\//.test(value)) return;
    switch (option) {
      case '--requirement':
      case '--constraint': {
        const path = await this.pathOf(value, folder, line);
        if (this.included.push(path) > MAX_FILES)
          throw refusal(line, `includes itself, or more than ${MAX_FILES} files.`);
        const list = option === '--constraint' ? this.constraints : into;
        return this.read(await readRequirementsFile(path), dirname(path), list);
      }
      case '--find-links':
        if (isUrl(value)) this.options.push(`${option} ${value}`);
        else this.wheelFolders.add(await this.pathOf(value, folder, line));
        return;
      case '--index-url':
      case '--extra-index-url':
      case '--trusted-host':
      case '--no-index':
      case '--pre':
        this.options.push(`${option} ${value}`.trim());
        return;
      // Every install is of wheels, with hashes.
      case '--only-binary':
      case '--prefer-binary':
      case '--require-hashes':
        return;
      case '--editable':
      case '--no-binary':
        throw refusal(line, `asks for source code. ${BUILD_A_WHEEL}`);
      default:
        throw refusal(line, 'is not an option that a list of requirements can have. Remove it.');
    }
  }

  private async pathOf(given: string, folder: string, line: string): Promise<string> {
    const path = resolve(folder, given);
    if (isUrl(given) || !isInside(this.root, path)) {
      throw refusal(
        line,
        "names a file outside the model's folder, which a worker would not have. Copy it in.",
      );
    }
    await stat(path).catch(() => {
      throw refusal(line, "names a file that is not in the model's folder.");
    });
    return path;
  }
}

/** Without comments and blank lines, and with each line that ends in a backslash joined to the next. */
function logicalLines(lines: readonly string[]): string[] {
  return lines
    .join('\n')
    .replace(/^\uFEFF/, '')
    .replace(/\r\n?/g, '\n')
    .replace(/(^|[ \t])#.*/gm, '')
    .replace(/\\\n/g, ' ')
    .split('\n')
    .map((line) => line.trim().replace(/\s+/g, ' '))
    .filter((line) => line !== '');
}

/** One line that names a package. */
function parseRequirement(line: string): Requirement {
  const hashOption = /\s--hash[ =](\S+)/g;
  const hashes = [...line.matchAll(hashOption)].map(([, hash = '']) => hash.toLowerCase());
  const [, written, rest = ''] =
    /^([a-z\d][\w.-]*) ?([[(<>=!~;@].*)?$/i.exec(line.replace(hashOption, '').trim()) ?? [];
  if (written === undefined) throw refusal(line, 'is not a requirement, such as "numpy==2.1.0".');
  if (/^=[^=]/.test(rest)) throw refusal(line, 'is in the form of conda. Write NAME==VERSION.');
  if (/\s--/.test(rest)) throw refusal(line, 'has an option for building from source. Remove it.');
  if (!AFTER_NAME.test(rest)) throw refusal(line, 'has no version such as "==2.1.0" or ">=2,<3".');
  const name = written.toLowerCase().replace(/[-_.]+/g, '-');
  // `2.3.0+cu121` and `2.3.0+cpu` are builds of one version.
  const anyBuild = TORCH_PACKAGES.has(name) ? rest.replace(/^(===? ?[\w.]+)\+[\w.]+/, '$1') : rest;
  return { name, text: name + anyBuild.replace(/^@/, ' @'), hashes: anyBuild === rest ? hashes : [] };
}

/** The packages in the output of `uv pip compile`. */
export function parseCompiled(text: string): Requirement[] {
  return logicalLines([text]).map((line) => {
    const [pin = '', ...hashes] = line.split(' --hash=');
    return { name: /^[\w.-]+/.exec(pin)?.[0] ?? pin, text: pin, hashes };
  });
}

function minorVersionOf(python: string): string {
  const minor = /^\d+\.\d+/.exec(python)?.[0] ?? python;
  if (PYTHONS.includes(minor)) return minor;
  throw invalid(
    `The model asks for Python ${quote(python)}, and Tensorlane runs 3.9 to 3.14. Save it again with one of those.`,
  );
}

async function wheelsIn(folders: readonly string[]): Promise<string[]> {
  const wheels: string[] = [];
  for (const folder of folders) {
    const names = (await readdir(folder)).filter((name) => name.endsWith('.whl'));
    wheels.push(...names.sort().map((name) => join(folder, name)));
  }
  return wheels;
}

export async function sha256Of(path: string): Promise<string> {
  const hash = createHash('sha256');
  await pipeline(createReadStream(path, { highWaterMark: 2 ** 20 }), hash);
  return hash.digest('hex');
}

function refusal(line: string, problem: string): TensorlaneError {
  const withoutPassword = line.replace(/\/\/[^/@\s]+@/, '//***@');
  return invalid(`In requirements.txt, ${quote(withoutPassword, 200)} ${problem}`);
}

function isUrl(text: string): boolean {
  return /^https?:\/\//.test(text);
}

function isInside(folder: string, path: string): boolean {
  return relative(folder, path).split('/')[0] !== '..';
}
