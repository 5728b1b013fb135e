/**
 * The part of ONNX Runtime's C API that serving needs. Its Node binding blocks the thread that calls it, so one copy
 * of a model could do only one run at a time.
 */
import { promisify } from 'node:util';
import koffi from 'koffi';
import { TensorlaneError } from '../../../contracts/errors.ts';
import { machineFaultIn } from '../run-failure.ts';

export type Pointer = bigint;
type Library = ReturnType<typeof koffi.load>;
/** Where a function puts its result. */
type Out = BigUint64Array;

/** A function that fails throws an error with the runtime's message. */
export interface CApi {
  createEnv(severity: number, name: string, env: Out): void;
  disableTelemetry(env: Pointer): void;
  defaultAllocator(allocator: Out): void;
  free(allocator: Pointer, memory: Pointer): void;

  createOptions(options: Out): void;
  releaseOptions(options: Pointer): void;
  setThreads(options: Pointer, threads: number): void;
  disableMemoryPattern(options: Pointer): void;
  setOption(options: Pointer, key: string, value: string): void;
  createCudaOptions(cuda: Out): void;
  releaseCudaOptions(cuda: Pointer): void;
  setCudaOptions(cuda: Pointer, keys: readonly string[], values: readonly string[], count: number): void;
  useCuda(options: Pointer, cuda: Pointer): void;

  createSession(env: Pointer, path: string, options: Pointer, session: Out): void;
  createSessionFromBytes(
    env: Pointer,
    model: Uint8Array,
    length: number,
    options: Pointer,
    session: Out,
  ): void;
  releaseSession(session: Pointer): void;
  /** The parts of the graph that were given to each provider. The session owns the results of these four. */
  assignedParts(session: Pointer, parts: Out, count: Out): void;
  partProvider(part: Pointer, name: Out): void;
  partNodes(part: Pointer, nodes: Out, count: Out): void;
  nodeOp(node: Pointer, op: Out): void;
  inputCount(session: Pointer, count: Out): void;
  outputCount(session: Pointer, count: Out): void;
  inputName(session: Pointer, index: number, allocator: Pointer, name: Out): void;
  outputName(session: Pointer, index: number, allocator: Pointer, name: Out): void;
  inputType(session: Pointer, index: number, type: Out): void;
  outputType(session: Pointer, index: number, type: Out): void;
  run(
    session: Pointer,
    options: null,
    inputNames: readonly string[],
    inputs: BigUint64Array,
    inputCount: number,
    outputNames: readonly string[],
    outputCount: number,
    outputs: BigUint64Array,
  ): Promise<void>;

  releaseType(type: Pointer): void;
  /** Gives 0 for a type that is no tensor. The result belongs to the type. */
  layoutOfType(type: Pointer, layout: Out): void;
  layoutOfValue(value: Pointer, layout: Out): void;
  releaseLayout(layout: Pointer): void;
  elementType(layout: Pointer, type: Out): void;
  rank(layout: Pointer, rank: Out): void;
  dimensions(layout: Pointer, sizes: BigInt64Array, rank: number): void;

  createTensor(allocator: Pointer, shape: BigInt64Array, rank: number, type: number, value: Out): void;
  releaseValue(value: Pointer): void;
  tensorData(value: Pointer, data: Out): void;
  setStrings(value: Pointer, strings: readonly string[], count: number): void;
  stringBytes(value: Pointer, bytes: Out): void;
  copyStrings(
    value: Pointer,
    target: Uint8Array,
    bytes: number,
    offsets: BigUint64Array,
    count: number,
  ): void;
}

/**
 * Each function's place in the `OrtApi` table, which only ever grows, and its declaration. `async` ones run on
 * libuv's threads. All but the `void` ones return a status.
 */
const DECLARATIONS: Readonly<Record<keyof CApi, readonly [number, string]>> = {
  createEnv: [3, 'CreateEnv(int, const char *, void *)'],
  disableTelemetry: [6, 'DisableTelemetryEvents(void *)'],
  createSession: [7, 'CreateSession(void *, const char *, void *, void *)'],
  createSessionFromBytes: [8, 'CreateSessionFromArray(void *, void *, size_t, void *, void *)'],
  run: [9, 'async Run(void *, void *, const char **, void *, size_t, const char **, size_t, void *)'],
  createOptions: [10, 'CreateSessionOptions(void *)'],
  disableMemoryPattern: [17, 'DisableMemPattern(void *)'],
  setThreads: [24, 'SetIntraOpNumThreads(void *, int)'],
  inputCount: [30, 'SessionGetInputCount(void *, void *)'],
  outputCount: [31, 'SessionGetOutputCount(void *, void *)'],
  inputType: [33, 'SessionGetInputTypeInfo(void *, size_t, void *)'],
  outputType: [34, 'SessionGetOutputTypeInfo(void *, size_t, void *)'],
  inputName: [36, 'SessionGetInputName(void *, size_t, void *, void *)'],
  outputName: [37, 'SessionGetOutputName(void *, size_t, void *, void *)'],
  createTensor: [48, 'CreateTensorAsOrtValue(void *, void *, size_t, int, void *)'],
  tensorData: [51, 'GetTensorMutableData(void *, void *)'],
  setStrings: [52, 'FillStringTensor(void *, const char **, size_t)'],
  stringBytes: [53, 'GetStringTensorDataLength(void *, void *)'],
  copyStrings: [54, 'GetStringTensorContent(void *, void *, size_t, void *, size_t)'],
  layoutOfType: [55, 'CastTypeInfoToTensorInfo(void *, void *)'],
  elementType: [60, 'GetTensorElementType(void *, void *)'],
  rank: [61, 'GetDimensionsCount(void *, void *)'],
  dimensions: [62, 'GetDimensions(void *, void *, size_t)'],
  layoutOfValue: [65, 'GetTensorTypeAndShape(void *, void *)'],
  free: [76, 'AllocatorFree(void *, void *)'],
  defaultAllocator: [78, 'GetAllocatorWithDefaultOptions(void *)'],
  releaseSession: [95, 'void ReleaseSession(void *)'],
  releaseValue: [96, 'void ReleaseValue(void *)'],
  releaseType: [98, 'void ReleaseTypeInfo(void *)'],
  releaseLayout: [99, 'void ReleaseTensorTypeAndShapeInfo(void *)'],
  releaseOptions: [100, 'void ReleaseSessionOptions(void *)'],
  setOption: [130, 'AddSessionConfigEntry(void *, const char *, const char *)'],
  useCuda: [204, 'SessionOptionsAppendExecutionProvider_CUDA_V2(void *, void *)'],
  createCudaOptions: [205, 'CreateCUDAProviderOptions(void *)'],
  setCudaOptions: [206, 'UpdateCUDAProviderOptions(void *, const char **, const char **, size_t)'],
  releaseCudaOptions: [208, 'void ReleaseCUDAProviderOptions(void *)'],
  assignedParts: [407, 'Session_GetEpGraphAssignmentInfo(void *, void *, void *)'],
  partProvider: [408, 'EpAssignedSubgraph_GetEpName(void *, void *)'],
  partNodes: [409, 'EpAssignedSubgraph_GetNodes(void *, void *, void *)'],
  nodeOp: [412, 'EpAssignedNode_GetOperatorType(void *, void *)'],
};

/** The first version of the table that has all of those functions. */
const API_VERSION = 24;
const POINTER_BYTES = 8;
const ERRORS_ONLY = 3;
/** The code of a status that comes from an execution provider. */
const PROVIDER_FAILED = 11;

export interface OnnxRuntime {
  /** Koffi unloads a library that nothing refers to. */
  readonly library: Library;
  readonly api: CApi;
  readonly env: Pointer;
  readonly allocator: Pointer;
}

export function openRuntime(path: string): OnnxRuntime {
  // Koffi runs calls on stacks of its own, and the usual ones are too small for a deep graph.
  koffi.config({ ...koffi.config(), sync_stack_size: 8 * 2 ** 20, async_stack_size: 8 * 2 ** 20 });
  const library = koffi.load(path);
  const base: Pointer = library.func('void *OrtGetApiBase()')();
  const table: Pointer = entryOf(base, 0, 'void *GetApi(uint32_t)')(API_VERSION);
  const statusCode = entryOf(table, 1, 'int GetErrorCode(void *)');
  const statusMessage = entryOf(table, 2, 'const char *GetErrorMessage(void *)');
  const releaseStatus = entryOf(table, 93, 'void ReleaseStatus(void *)');

  function check(status: Pointer | null): void {
    if (status === null) return;
    const message: string = statusMessage(status);
    const ofProvider = statusCode(status) === PROVIDER_FAILED;
    releaseStatus(status);
    const isDeviceFault = ofProvider && machineFaultIn(message, true) === undefined;
    throw isDeviceFault ? new TensorlaneError('device', message.slice(0, 1000)) : new Error(message);
  }

  function bind([place, declaration]: readonly [number, string]): (...args: unknown[]) => unknown {
    if (declaration.startsWith('void ')) return entryOf(table, place, declaration);
    const native = entryOf(table, place, declaration.replace(/^(async )?/, 'void *'));
    if (!declaration.startsWith('async ')) return (...args) => check(native(...args));
    const onThread = promisify(native.async) as (...args: unknown[]) => Promise<Pointer | null>;
    return (...args) => onThread(...args).then(check);
  }

  const functions = Object.entries(DECLARATIONS).map(([name, entry]) => [name, bind(entry)]);
  const api: CApi = Object.fromEntries(functions);
  const env = resultOf((out) => api.createEnv(ERRORS_ONLY, 'tensorlane', out));
  api.disableTelemetry(env);
  return { library, api, env, allocator: resultOf(api.defaultAllocator) };
}

/** The pointer or number that `call` writes to its output parameter. */
export function resultOf(call: (out: Out) => void): bigint {
  const out = new BigUint64Array(1);
  call(out);
  return out[0] as bigint;
}

function entryOf(table: Pointer, place: number, declaration: string): ReturnType<Library['func']> {
  return koffi.decode(koffi.decode(table, place * POINTER_BYTES, 'void *'), koffi.proto(declaration));
}
