/** The doctor: whether this machine's runtimes compute rightly, on its GPU if it has one, and what to do if not. */
import { kindOf, messageOf } from '../../../contracts/errors.ts';
import type { Finding, Verdict } from '../../../contracts/findings.ts';
import { checkRoomToStart, type Gpu, hasNvidiaDriver, readGpu } from '../../platform/gpu/driver.ts';
import { type Probe, probe, RUNTIME_NAMES, RUNTIMES, type RuntimeName } from './runtimes.ts';

const MiB = 2 ** 20;
const OUTPUT_LINES = 4;
const GPU_IS_FULL = 'The GPU is full. "nvidia-smi" lists the programs that hold its memory.';

interface Examination {
  /** These are fetched if need be. By default it is all that have been fetched. */
  readonly runtimes?: readonly RuntimeName[];
  /** Makes it a problem that there is no GPU. */
  readonly needsGpu?: boolean;
  /** Checks only that the CUDA builds find their libraries, which takes no driver. */
  readonly librariesOnly?: boolean;
}

export async function diagnose(examination: Examination): Promise<Finding[]> {
  const { runtimes, needsGpu = false, librariesOnly = false } = examination;
  const findings: Finding[] = [];
  let gpu: Gpu | undefined;
  if (!librariesOnly) {
    try {
      gpu = await readGpu();
      findings.push({ subject: 'driver', ...describeGpu(gpu) });
    } catch (error) {
      findings.push({ subject: 'driver', ...explainNoGpu(error, needsGpu) });
    }
  }
  // The runtimes are probed one at a time, since each takes a context and some of the GPU's memory.
  for (const name of runtimes ?? RUNTIME_NAMES) {
    const verdicts = await examine(name, gpu, runtimes !== undefined, librariesOnly);
    findings.push(...verdicts.map((verdict) => ({ subject: name, ...verdict })));
  }
  return findings;
}

function problem(message: string, ...details: string[]): Verdict {
  return { level: 'problem', message, details };
}

function describeGpu(gpu: Gpu): Verdict {
  const { name, driverVersion, computeCapability, memoryUsedBytes, memoryTotalBytes } = gpu;
  const memory = `${memoryUsedBytes / MiB} of ${memoryTotalBytes / MiB} MiB in use`;
  const message = `${name}, compute capability ${computeCapability.toFixed(1)}, on driver ${driverVersion}, with ${memory}.`;
  return { level: 'ok', message };
}

function explainNoGpu(error: unknown, needsGpu: boolean): Verdict {
  const message = messageOf(error);
  const { cause } = error as { cause?: NodeJS.ErrnoException };
  const isInstalled = hasNvidiaDriver() || cause?.code !== 'ENOENT';
  const isHidden = cause === undefined && process.env.CUDA_VISIBLE_DEVICES !== undefined;
  if (!needsGpu && (isHidden || !isInstalled))
    return { level: 'ok', message: `Models run on the CPU, as ${message}` };
  if (isHidden)
    return problem(message, 'Unset CUDA_VISIBLE_DEVICES, or name in it a card that "nvidia-smi -L" lists.');
  if (cause?.code !== 'ENOENT') {
    return problem(
      message,
      'The driver does not answer. Restart the container or the machine, and replace the machine if that does not help.',
    );
  }
  return problem(
    message,
    `Install NVIDIA's driver, ${RUNTIMES.onnx.oldestDriver} or later, with its utilities. A container also needs the ` +
      'NVIDIA Container Toolkit, and "--gpus all".',
  );
}

async function examine(
  name: RuntimeName,
  gpu: Gpu | undefined,
  fetch: boolean,
  librariesOnly: boolean,
): Promise<Verdict[]> {
  if (!fetch && !RUNTIMES[name].isFetched()) {
    return [
      { level: 'unknown', message: `Not fetched yet. "tensorlane doctor ${name}" fetches it and checks it.` },
    ];
  }
  const device = gpu === undefined || process.env.TENSORLANE_CUDA === '0' ? 'cpu' : 'gpu';
  let found: Probe;
  try {
    if (gpu !== undefined && device === 'gpu') checkRoomToStart(gpu);
    found = await probe(name, librariesOnly ? 'none' : device);
  } catch (error) {
    const remedy =
      kindOf(error) === 'busy' ? GPU_IS_FULL : `Mend that, and run "tensorlane runtimes ${name}".`;
    return [problem(messageOf(error), remedy)];
  }

  const verdicts = [describeBuild(name, found, librariesOnly)];
  if (found.failure !== undefined) {
    const printed = found.output.split('\n').filter(Boolean).slice(-OUTPUT_LINES);
    const what = librariesOnly
      ? 'It does not start'
      : `The known answers failed on the ${device.toUpperCase()}`;
    const details = printed.map((line) => `It printed: ${line.slice(0, 300)}`);
    const remedy = remedyFor(name, found, device === 'gpu' ? gpu : undefined);
    verdicts.push(problem(`${what}: ${found.failure.message}`, ...details, remedy));
  } else if (!librariesOnly) {
    const message = `A convolution and a matrix product gave their known answers on the ${device.toUpperCase()}.`;
    verdicts.push({ level: 'ok', message });
  }
  return verdicts;
}

function describeBuild(name: RuntimeName, found: Probe, needsCuda: boolean): Verdict {
  const { folder, isCudaBuild, isNative, libraries = {} } = found;
  if (!isNative) {
    const remedy = 'Install a C++ compiler, and run "tensorlane runtimes tfjs".';
    const message = 'It runs in plain JavaScript, which is slow and uses no GPU.';
    return { level: needsCuda ? 'problem' : 'warning', message, details: [remedy] };
  }
  if (!isCudaBuild) {
    const message = `The build for the CPU, in ${folder}.`;
    return needsCuda ? problem(message, fetchCuda(name)) : { level: 'ok', message };
  }
  const missing = missingIn(found);
  if (missing.length > 0)
    return problem(`The CUDA build cannot find ${missing.join(', ')}.`, fetchAgain(name, folder));
  return {
    level: 'ok',
    message: `The CUDA build, in ${folder}, found its ${Object.keys(libraries).length} libraries.`,
    details: Object.values(libraries).map((path) => (path as string).replace(`${folder}/`, '')),
  };
}

function remedyFor(name: RuntimeName, found: Probe, gpu: Gpu | undefined): string {
  const { oldestDriver, oldestCapability } = RUNTIMES[name];
  if (gpu === undefined || missingIn(found).length > 0) return fetchAgain(name, found.folder);
  if (!found.isNative) return 'It needs a C++ compiler, as said above.';
  if (!found.isCudaBuild) return fetchCuda(name);
  if (Number.parseInt(gpu.driverVersion, 10) < oldestDriver) {
    return `Its CUDA needs driver ${oldestDriver} or later, and this is ${gpu.driverVersion}. Upgrade the driver.`;
  }
  if (gpu.computeCapability < oldestCapability) {
    return `It needs a GPU of compute capability ${oldestCapability.toFixed(1)} or more. Use a newer card, or "device: cpu" in model.yaml.`;
  }
  if (found.failure?.kind === 'busy') return GPU_IS_FULL;
  return (
    'The driver and the libraries fit each other, so suspect the card. Look for "Xid" in the output of "dmesg", ' +
    'restart the machine, and replace it if this comes again.'
  );
}

function missingIn({ libraries = {} }: Probe): string[] {
  return Object.keys(libraries).filter((library) => libraries[library] === null);
}

function fetchCuda(name: RuntimeName): string {
  return `Run "tensorlane runtimes ${name} --cuda" and set TENSORLANE_CUDA=1, or build the image with VARIANT=gpu.`;
}

function fetchAgain(name: RuntimeName, folder: string): string {
  return `Delete ${folder}, and run "tensorlane runtimes ${name}". In a container, build the image again.`;
}
