/** Turns requirements into a lock for one target. No package is installed or run, so any machine can lock for any other. */
import { join } from 'node:path';
import { TensorlaneError, withFullStop } from '../../../contracts/errors.ts';
import { exclusively, type Held, hold } from './cache.ts';
import { cpuVersions, installConda, solveConda } from './conda.ts';
import {
  type CondaPackage,
  LOCK_FILE,
  type Lock,
  type LockFile,
  localPlatform,
  nameOf,
  PLATFORMS,
  readLockFile,
  recallLock,
  rememberLock,
  type Target,
} from './lock.ts';
import { type Progress, step } from './progress.ts';
import { isPublishedOnly, UnpublishedEnvironment } from './published-only.ts';
import {
  CUDA_PACKAGE,
  PYTHONS,
  parseCompiled,
  type Requirement,
  type Requirements,
  TORCH_PACKAGES,
} from './requirements.ts';
import { ToolFailure, type Tools, withTools } from './tools.ts';

export interface LockOptions {
  /** The version's folder. */
  readonly directory: string;
  readonly progress: Progress;
  /** A lock for another target, whose versions are taken where they fit. */
  readonly like?: Lock;
}

/** uv resolves only with an interpreter at hand, of any version. */
const RESOLVER_PYTHON = '3.12';
/** How many versions of PyTorch are tried with one Python, in search of one that has a build for a CPU. */
const MAX_TORCH_TRIES = 8;
const UV_FOUND_NO_SOLUTION = 1;

/** Each package's first release that works with NumPy 2. Many before it do not say that they need NumPy 1. */
const FIRST_FOR_NUMPY_2: Readonly<Record<string, string>> = {
  lightgbm: '4.4',
  'opencv-python': '4.10.0.84',
  'opencv-python-headless': '4.10.0.84',
  pandas: '2.2.2',
  pyarrow: '16',
  'scikit-learn': '1.4.2',
  torch: '2.3',
  xgboost: '2.1',
};

/** The lock that `push` left with the version, else the one that this machine made before, else a new one. */
export async function lockFor(
  requirements: Requirements,
  target: Target,
  options: LockOptions,
): Promise<Lock> {
  const { directory, progress } = options;
  const file = await readLockFile(directory);
  const pushed = file?.locks[nameOf(target)];
  if (file !== undefined && isMadeFor(file, requirements)) {
    if (pushed?.platform === target.platform) return pushed;
  } else if (file !== undefined) {
    progress.warn(
      `${join(directory, LOCK_FILE)} was made for other requirements than the model has now, so it is not used. "tensorlane push" uploads a new one.`,
    );
  }
  if (isPublishedOnly()) throw new UnpublishedEnvironment();

  const like = pushed ?? options.like ?? Object.values(file?.locks ?? {})[0];
  const recall = (): Promise<Lock | undefined> => recallLock(requirements, target);
  const resolveOnce = async (): Promise<Lock> => {
    const lock = await withTools(progress, (tools) => resolve(tools, requirements, target, like));
    await rememberLock(requirements, target, lock);
    return lock;
  };
  return (await recall()) ?? exclusively('resolve', progress, async () => (await recall()) ?? resolveOnce());
}

/**
 * A default has the version that the model's file names, so a file that is saved again may undo the lock. A later
 * release of Tensorlane that asks for fewer defaults, or for a package that is locked already, does not.
 */
function isMadeFor(file: LockFile, { digest, defaults }: Requirements): boolean {
  const isInEveryLock = (name: string): boolean =>
    Object.values(file.locks).every(({ wheels }) => wheels.some((wheel) => wheel.name === name));
  return (
    file.requirements === digest &&
    defaults.every(({ name, text }) => file.defaults.includes(text) || (text === name && isInEveryLock(name)))
  );
}

/** Whether the lock has NVIDIA's large libraries, which come to gigabytes. */
export function hasCuda({ wheels }: Pick<Lock, 'wheels'>): boolean {
  return wheels.some(({ name }) => /^nvidia-(cublas|cudnn)/.test(name));
}

async function resolve(tools: Tools, requirements: Requirements, target: Target, like?: Lock): Promise<Lock> {
  let interpreter: Held | undefined;
  try {
    interpreter = await holdResolverPython(tools);
    const resolver = new Resolver(tools, join(interpreter.folder, 'bin/python'), requirements, target, like);
    return await step(tools.progress, `Resolving Python packages for ${nameOf(target)}`, () =>
      resolver.lock(),
    );
  } catch (cause) {
    if (!(cause instanceof ToolFailure)) throw cause;
    throw new TensorlaneError('unavailable', `Cannot resolve the model's packages: ${cause.message}`, {
      cause,
    });
  } finally {
    interpreter?.release();
  }
}

function holdResolverPython(tools: Tools): Promise<Held> {
  const { progress } = tools;
  const platform = localPlatform();
  const fill = (folder: string): Promise<void> =>
    step(progress, 'Fetching Python (first use only)', async () =>
      installConda(tools, await pythonAlone(tools, platform, RESOLVER_PYTHON), folder),
    );
  return hold(`python-${RESOLVER_PYTHON}-${platform}`, fill, { progress });
}

async function pythonAlone(
  tools: Tools,
  platform: Target['platform'],
  python: string,
): Promise<CondaPackage[]> {
  const conda = await solveConda(tools, platform, python);
  if (conda !== undefined) return conda;
  throw new TensorlaneError(
    'unavailable',
    `conda-forge, or its mirror, has no Python ${python} for ${platform}.`,
  );
}

/** The wheels that meet the requirements, or uv's account of why none do. */
type Solution = { readonly wheels: Requirement[] } | { readonly conflict: string };

class Resolver {
  private readonly tools: Tools;
  private readonly interpreter: string;
  private readonly requirements: Requirements;
  private readonly target: Target;
  private readonly like: Lock | undefined;

  constructor(tools: Tools, interpreter: string, requirements: Requirements, target: Target, like?: Lock) {
    this.tools = tools;
    this.interpreter = interpreter;
    this.requirements = requirements;
    this.target = target;
    this.like = like;
  }

  /** Takes the first Python for which there are wheels, and on a CPU a build of PyTorch for a CPU. */
  async lock(): Promise<Lock> {
    const named = this.requirements.python;
    const usual = [...PYTHONS].sort(
      (a, b) => Number(b === this.like?.python) - Number(a === this.like?.python),
    );
    const pythons = named === undefined ? usual : [named];
    let conflict: string | undefined;
    let withCuda: { python: string; wheels: Requirement[] } | undefined;
    for (const python of pythons) {
      const solution = await this.solve(python);
      if ('conflict' in solution) {
        conflict ??= solution.conflict;
        continue;
      }
      const { wheels } = solution;
      if (this.target.device === 'gpu') return this.lockOf(python, wheels);
      if (!hasCuda(solution)) return this.lockOf(python, wheels.filter(isForCpu));
      if (versionOf(wheels, 'torch') === undefined) return this.lockOf(python, wheels);
      const lock = await this.withCpuTorch(python, wheels);
      if (lock !== undefined) return lock;
      withCuda ??= { python, wheels };
    }
    if (withCuda === undefined) throw this.conflictError(pythons, conflict);
    this.tools.progress.warn(
      `conda-forge has no build for a CPU of PyTorch ${versionOf(withCuda.wheels, 'torch')} that fits the model's requirements. ` +
        "PyPI's build is used, which also runs on a CPU, but comes with about 3 GB of NVIDIA's libraries.",
    );
    return this.lockOf(withCuda.python, withCuda.wheels);
  }

  /**
   * uv chooses versions by PyPI's builds, which know which torchvision goes with which PyTorch. It is steered to
   * versions that conda-forge has too, whose builds then take their place.
   */
  private async withCpuTorch(python: string, first: Requirement[]): Promise<Lock | undefined> {
    const { platform } = this.target;
    const available = new Map<string, string[]>();
    const limits: string[] = [];
    let wheels = first;
    for (let tries = 0; tries < MAX_TORCH_TRIES; tries++) {
      const builds = new Map<string, string>();
      const limitsBefore = limits.length;
      for (const [name, condaName] of TORCH_PACKAGES) {
        const version = versionOf(wheels, name);
        if (version === undefined) continue;
        const versions = available.get(name) ?? (await cpuVersions(this.tools, platform, python, condaName));
        available.set(name, versions);
        if (versions.includes(version)) builds.set(condaName, version);
        else limits.push(`${name}<=${versions[0] ?? 0},!=${version}`);
      }
      if (limits.length === limitsBefore) {
        const conda = await solveConda(this.tools, platform, python, builds);
        const others = wheels.filter(
          (wheel) => isForCpu(wheel) && !builds.has(TORCH_PACKAGES.get(wheel.name) ?? ''),
        );
        if (conda !== undefined) return this.lockOf(python, others, conda);
        limits.push(`torch!=${versionOf(wheels, 'torch')}`);
      }
      const solution = await this.solve(python, limits);
      if ('conflict' in solution) return undefined;
      wheels = solution.wheels;
    }
    return undefined;
  }

  private async solve(python: string, limits: readonly string[] = []): Promise<Solution> {
    const solution = await this.compile(python, limits);
    if ('conflict' in solution || !mixesNumpys(solution.wheels)) return solution;
    const older = await this.compile(python, [...limits, 'numpy<2']);
    return 'conflict' in older ? solution : older;
  }

  private async compile(python: string, limits: readonly string[]): Promise<Solution> {
    const { tools, requirements } = this;
    const textOf = ({ text }: Requirement): string => text;
    const constraints = await tools.write('constraints.txt', [
      ...requirements.constraints.map(textOf),
      ...limits,
    ]);
    // uv keeps the versions that it finds in its output file, where they fit.
    const output = await tools.write('compiled.txt', pinsOf(this.like));
    // TensorFlow has one build, and this extra adds NVIDIA's libraries to it.
    const forDevice = (line: string): string =>
      this.target.device === 'cpu' ? line.replace(/^tensorflow\[and-cuda\]/, 'tensorflow') : line;
    const lines = [...requirements.packages, ...requirements.defaults].map(textOf).map(forDevice);
    try {
      const compiled = await tools.uvPip('compile', lines, requirements, [
        ...['--python', this.interpreter, '--python-version', python],
        ...['--python-platform', PLATFORMS[this.target.platform].uv],
        ...['--constraints', constraints, '--output-file', output],
        ...['--generate-hashes', '--no-header', '--no-annotate'],
        ...(requirements.options.includes('--pre') ? ['--prerelease', 'allow'] : []),
      ]);
      return { wheels: parseCompiled(compiled) };
    } catch (error) {
      if (error instanceof ToolFailure && error.status === UV_FOUND_NO_SOLUTION)
        return { conflict: error.message };
      throw error;
    }
  }

  private async lockOf(
    python: string,
    wheels: readonly Requirement[],
    conda?: CondaPackage[],
  ): Promise<Lock> {
    const { platform } = this.target;
    // Where the user's line has hashes, only those files are allowed.
    const hashed = this.requirements.packages.filter(({ hashes }) => hashes.length > 0);
    const hashesOf = (name: string): string[] =>
      hashed.flatMap((each) => (each.name === name ? each.hashes : []));
    return {
      platform,
      python,
      conda: conda ?? (await pythonAlone(this.tools, platform, python)),
      wheels: wheels.map((wheel) => {
        const hashes = hashesOf(wheel.name);
        return hashes.length > 0 ? { ...wheel, hashes } : wheel;
      }),
    };
  }

  private conflictError([first, ...others]: readonly string[], conflict = ''): TensorlaneError {
    const alsoTried = others.length > 0 ? `, nor with ${others.join(', ')}` : '';
    const reason = withFullStop(conflict.replace(/^.*?cause: /, ''));
    return new TensorlaneError(
      'precondition',
      `The model's requirements cannot be met on ${nameOf(this.target)} with Python ${first}${alsoTried}. ${reason} ` +
        'Change requirements.txt. Only wheels are installed: for a package that has none, add one from "pip wheel" to the model\'s folder.',
    );
  }
}

/** Whether NumPy 2 stands beside a package that was built for NumPy 1, which would fail as it is imported. */
function mixesNumpys(wheels: readonly Requirement[]): boolean {
  const isBefore = (name: string, first: string): boolean =>
    (versionOf(wheels, name) ?? first).localeCompare(first, 'en', { numeric: true }) < 0;
  return (
    versionOf(wheels, 'numpy') !== undefined &&
    !isBefore('numpy', '2') &&
    Object.entries(FIRST_FOR_NUMPY_2).some(([name, first]) => isBefore(name, first))
  );
}

function isForCpu({ name }: Requirement): boolean {
  return !CUDA_PACKAGE.test(name);
}

/** Nothing for a package that is absent, or that comes from a URL. */
function versionOf(wheels: readonly Requirement[], name: string): string | undefined {
  return wheels.find(({ text }) => text.startsWith(`${name}==`))?.text.slice(name.length + 2);
}

function pinsOf(lock: Lock | undefined): string[] {
  if (lock === undefined) return [];
  const torch = [...TORCH_PACKAGES].flatMap(([name, condaName]) =>
    lock.conda.filter((each) => each.name === condaName).map(({ version }) => `${name}==${version}`),
  );
  return [...lock.wheels.map(({ text }) => text), ...torch];
}
