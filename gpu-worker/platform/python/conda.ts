/** What comes from conda-forge: Python, and the builds of PyTorch for a CPU, which PyPI does not have for Linux. */
import { type CondaPackage, PLATFORMS, type Platform } from './lock.ts';
import { ToolFailure, type Tools } from './tools.ts';

/** A package, as micromamba describes it. */
interface Described {
  readonly name: string;
  readonly version: string;
  readonly build: string;
  readonly subdir: string;
  readonly fn: string;
  readonly sha256: string;
  readonly depends: readonly string[] | null;
}

/** The wheels of LightGBM and XGBoost expect the system to have OpenMP, which a Mac and a small Linux do not. */
const openMpFor = (platform: Platform): string =>
  platform === 'darwin-arm64' ? 'llvm-openmp' : '_openmp_mutex';

/**
 * The files of Python and of `builds`, which maps conda-forge's names to versions, or nothing if they cannot be had
 * together. The Python libraries that those need are left out, since they come as wheels, at the user's versions.
 */
export async function solveConda(
  tools: Tools,
  platform: Platform,
  python: string,
  builds: ReadonlyMap<string, string> = new Map(),
): Promise<CondaPackage[] | undefined> {
  const specs = [
    `python=${python}`,
    // Otherwise the build without a global lock may be chosen, which few wheels fit.
    `python_abi=${python}=*_cp${python.replace('.', '')}`,
    openMpFor(platform),
    ...[...builds].map(([name, version]) => `${name}==${version}=*cpu*`),
  ];
  let solved: readonly Described[];
  try {
    const args = [
      'create',
      '--dry-run',
      '--yes',
      '--name',
      'solved',
      ...channelFlags(tools, platform),
      ...specs,
    ];
    solved = JSON.parse(await tools.micromamba(args)).actions.LINK;
  } catch (error) {
    if (error instanceof ToolFailure && error.stdout.includes('"solver_problems"')) return undefined;
    throw error;
  }

  const needsOf = ({ depends }: Described): string[] =>
    (depends ?? []).map((spec) => spec.split(' ')[0] ?? '');
  const kept = new Set(['python', openMpFor(platform), ...builds.keys()]);
  for (const name of kept) {
    const needs = solved.filter((each) => each.name === name).flatMap(needsOf);
    for (const each of solved) {
      const isPythonLibrary = each.name !== 'libtorch' && needsOf(each).includes('python');
      if (needs.includes(each.name) && !isPythonLibrary) kept.add(each.name);
    }
  }
  return solved
    .filter(({ name }) => kept.has(name))
    .map(({ name, version, subdir, fn, sha256 }) => ({ name, version, file: `${subdir}/${fn}`, sha256 }));
}

/** The versions of a package that conda-forge has built for a CPU and this Python, newest first. */
export async function cpuVersions(
  tools: Tools,
  platform: Platform,
  python: string,
  name: string,
): Promise<string[]> {
  const found = JSON.parse(
    await tools.micromamba(['search', ...channelFlags(tools, platform), `${name}=*=*cpu*`]),
  );
  const builds: readonly Described[] = found.result?.pkgs ?? [];
  const fitting = builds.filter(({ build }) => build.includes(`py${python.replace('.', '')}`));
  return [...new Set(fitting.map(({ version }) => version))].sort((a, b) =>
    b.localeCompare(a, 'en', { numeric: true }),
  );
}

/** Makes the folder `prefix` from exactly these files, and fails if one does not have its hash. */
export async function installConda(
  tools: Tools,
  packages: readonly CondaPackage[],
  prefix: string,
): Promise<void> {
  const urls = packages.map(({ file, sha256 }) => `${tools.channel}/${file}#sha256:${sha256}`);
  const list = await tools.write('conda.txt', ['@EXPLICIT', ...urls]);
  await tools.micromamba(['create', '--yes', '--prefix', prefix, '--file', list]);
}

function channelFlags({ channel }: Tools, platform: Platform): string[] {
  return ['--override-channels', '--channel', channel, '--platform', PLATFORMS[platform].conda];
}
