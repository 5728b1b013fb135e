/** The part of TensorFlow's C API that serving needs. */
import { existsSync } from 'node:fs';
import { totalmem } from 'node:os';
import { dirname, join } from 'node:path';
import { promisify } from 'node:util';
import koffi from 'koffi';
import { type ErrorKind, TensorlaneError } from '../../../contracts/errors.ts';
import { libtensorflowPath } from '../../platform/runtimes/libtensorflow.ts';
import { machineFaultIn } from '../run-failure.ts';

export type Pointer = bigint;
type Memory = Pointer | ArrayBufferView | null;

/** Variables that TensorFlow reads as it starts. A value that the user has set is kept. */
const ENVIRONMENT: Readonly<Record<string, string>> = {
  // Every failure also comes back as a status, which we report with its request.
  TF_CPP_MIN_LOG_LEVEL: '3',
  // Lets each model have its own number of threads. Otherwise the first to load decides for all.
  TF_OVERRIDE_GLOBAL_THREADPOOL: 'true',
  // Reuses the memory of large tensors. With malloc each takes fresh pages, and the heap fragments without bound.
  TF_CPU_ALLOCATOR_USE_BFC: 'true',
  // That allocator would stop at 64 GiB.
  TF_CPU_BFC_MEM_LIMIT_IN_MB: String(Math.floor(totalmem() / 2 ** 20)),
};

/** TensorFlow's status codes. Any other is `internal`. */
const KINDS: Readonly<Record<number, ErrorKind>> = {
  3: 'invalid',
  4: 'timeout',
  8: 'busy',
  9: 'precondition',
  11: 'invalid',
  12: 'unsupported',
};

export interface CApi {
  version(): string;
  newStatus(): Pointer;
  deleteStatus(status: Pointer): void;
  statusCode(status: Pointer): number;
  statusMessage(status: Pointer): string;

  newBuffer(bytes: Uint8Array, length: number): Pointer;
  newEmptyBuffer(): Pointer;
  deleteBuffer(buffer: Pointer): void;
  copyMemory(target: Memory, source: Memory, length: number): void;

  allocateTensor(type: number, dims: BigInt64Array, rank: number, bytes: number): Pointer | null;
  deleteTensor(tensor: Pointer): void;
  tensorIfUnshared(tensor: Pointer): Pointer | null;
  tensorType(tensor: Pointer): number;
  tensorRank(tensor: Pointer): number;
  tensorSize(tensor: Pointer, axis: number): number;
  tensorBytes(tensor: Pointer): number;
  tensorData(tensor: Pointer): Pointer;
  initString(string: Pointer): void;
  setString(string: Pointer, bytes: Uint8Array, length: number): void;
  stringData(string: Pointer): Pointer;
  stringLength(string: Pointer): number;
  freeString(string: Pointer): void;

  newGraph(): Pointer;
  deleteGraph(graph: Pointer): Promise<void>;
  newImportOptions(): Pointer;
  deleteImportOptions(options: Pointer): void;
  importGraph(graph: Pointer, graphDef: Pointer, options: Pointer, status: Pointer): Promise<void>;
  findOpDef(graph: Pointer, op: string, buffer: Pointer, status: Pointer): void;
  findOperation(graph: Pointer, name: string): Pointer | null;
  outputCount(operation: Pointer): number;
  outputType(output: Output): number;
  outputRank(graph: Pointer, output: Output, status: Pointer): number;
  outputShape(graph: Pointer, output: Output, dims: BigInt64Array, rank: number, status: Pointer): void;
  loadOpLibrary(path: string, status: Pointer): Promise<Pointer>;

  newSessionOptions(): Pointer;
  deleteSessionOptions(options: Pointer): void;
  setConfig(options: Pointer, config: Uint8Array, length: number, status: Pointer): void;
  newSession(graph: Pointer, options: Pointer, status: Pointer): Promise<Pointer>;
  loadSavedModel(
    options: Pointer,
    runOptions: null,
    folder: string,
    tags: readonly string[],
    tagCount: number,
    graph: Pointer,
    metaGraph: null,
    status: Pointer,
  ): Promise<Pointer>;
  runSession(
    session: Pointer,
    runOptions: Pointer | null,
    feeds: BigUint64Array,
    feedValues: BigUint64Array,
    feedCount: number,
    fetches: BigUint64Array,
    fetchValues: BigUint64Array,
    fetchCount: number,
    targets: BigUint64Array | null,
    targetCount: number,
    runMetadata: Pointer | null,
    status: Pointer,
  ): Promise<void>;
  closeSession(session: Pointer, status: Pointer): Promise<void>;
  deleteSession(session: Pointer, status: Pointer): Promise<void>;
  listDevices(session: Pointer, status: Pointer): Pointer;
  deviceCount(devices: Pointer): number;
  deviceType(devices: Pointer, index: number, status: Pointer): string;
  deleteDevices(devices: Pointer): void;
}

/** One output of one operation. */
export interface Output {
  readonly operation: Pointer;
  readonly index: number;
}

/** The C declaration behind each function. Those marked `async` run on libuv's threads. */
const DECLARATIONS: Readonly<Record<keyof CApi, string>> = {
  version: 'const char *TF_Version()',
  newStatus: 'void *TF_NewStatus()',
  deleteStatus: 'void TF_DeleteStatus(void *)',
  statusCode: 'int TF_GetCode(void *)',
  statusMessage: 'const char *TF_Message(void *)',
  newBuffer: 'void *TF_NewBufferFromString(void *, size_t)',
  newEmptyBuffer: 'void *TF_NewBuffer()',
  deleteBuffer: 'void TF_DeleteBuffer(void *)',
  copyMemory: 'void memcpy(void *, void *, size_t)',
  allocateTensor: 'void *TF_AllocateTensor(int, void *, int, size_t)',
  deleteTensor: 'void TF_DeleteTensor(void *)',
  tensorIfUnshared: 'void *TF_TensorMaybeMove(void *)',
  tensorType: 'int TF_TensorType(void *)',
  tensorRank: 'int TF_NumDims(void *)',
  tensorSize: 'int64_t TF_Dim(void *, int)',
  tensorBytes: 'size_t TF_TensorByteSize(void *)',
  tensorData: 'void *TF_TensorData(void *)',
  initString: 'void TF_StringInit(void *)',
  setString: 'void TF_StringCopy(void *, void *, size_t)',
  stringData: 'void *TF_StringGetDataPointer(void *)',
  stringLength: 'size_t TF_StringGetSize(void *)',
  freeString: 'void TF_StringDealloc(void *)',
  newGraph: 'void *TF_NewGraph()',
  deleteGraph: 'async void TF_DeleteGraph(void *)',
  newImportOptions: 'void *TF_NewImportGraphDefOptions()',
  deleteImportOptions: 'void TF_DeleteImportGraphDefOptions(void *)',
  importGraph: 'async void TF_GraphImportGraphDef(void *, void *, void *, void *)',
  findOpDef: 'void TF_GraphGetOpDef(void *, const char *, void *, void *)',
  findOperation: 'void *TF_GraphOperationByName(void *, const char *)',
  outputCount: 'int TF_OperationNumOutputs(void *)',
  outputType: 'int TF_OperationOutputType(TF_Output)',
  outputRank: 'int TF_GraphGetTensorNumDims(void *, TF_Output, void *)',
  outputShape: 'void TF_GraphGetTensorShape(void *, TF_Output, void *, int, void *)',
  loadOpLibrary: 'async void *TF_LoadLibrary(const char *, void *)',
  newSessionOptions: 'void *TF_NewSessionOptions()',
  deleteSessionOptions: 'void TF_DeleteSessionOptions(void *)',
  setConfig: 'void TF_SetConfig(void *, void *, size_t, void *)',
  newSession: 'async void *TF_NewSession(void *, void *, void *)',
  loadSavedModel:
    'async void *TF_LoadSessionFromSavedModel(void *, void *, const char *, const char **, int, void *, void *, void *)',
  runSession:
    'async void TF_SessionRun(void *, void *, void *, void *, int, void *, void *, int, void *, int, void *, void *)',
  closeSession: 'async void TF_CloseSession(void *, void *)',
  deleteSession: 'async void TF_DeleteSession(void *, void *)',
  listDevices: 'void *TF_SessionListDevices(void *, void *)',
  deviceCount: 'int TF_DeviceListCount(void *)',
  deviceType: 'const char *TF_DeviceListType(void *, int, void *)',
  deleteDevices: 'void TF_DeleteDeviceList(void *)',
};

// Koffi runs calls on stacks of its own. TensorFlow's graph passes recurse far past their usual 128 KiB.
const KOFFI_SETTINGS = { async_stack_size: 8 * 2 ** 20, resident_async_pools: 8, max_async_calls: 1024 };

// Koffi's state is the process's, and a test runner loads this module once for each test file.
if (koffi.config().max_async_calls !== KOFFI_SETTINGS.max_async_calls) {
  koffi.config({ ...koffi.config(), ...KOFFI_SETTINGS });
  koffi.struct('TF_Output', { operation: 'void *', index: 'int' });
}

let opening: Promise<CApi> | undefined;

/** Fetches and loads the library, once. */
export function openCApi(): Promise<CApi> {
  opening ??= bind().catch((error) => {
    opening = undefined;
    throw error;
  });
  return opening;
}

/** Native memory as it is, with no copy. It is valid only until that memory is freed. */
export function viewOf(memory: Pointer, length: number): ArrayBuffer {
  return koffi.view(memory, length);
}

/** Calls `call` with a new status, and throws what the status then holds. */
export async function checked<T>(
  api: CApi,
  call: (status: Pointer) => T | Promise<T>,
  onGpu = false,
): Promise<T> {
  const status = api.newStatus();
  try {
    const result = await call(status);
    const code = api.statusCode(status);
    if (code === 0) return result;
    // What follows `[[` is a trace through the graph, which sometimes holds a whole input.
    const [message = ''] = api.statusMessage(status).split(/\n\s*\[\[/);
    // Kernels report a GPU's failures under many codes, so only TensorFlow's message identifies them.
    const kind = (onGpu ? machineFaultIn(message, true) : undefined) ?? KINDS[code] ?? 'internal';
    throw new TensorlaneError(kind, message.replace(/\s+/g, ' ').slice(0, 1000));
  } finally {
    api.deleteStatus(status);
  }
}

async function bind(): Promise<CApi> {
  const path = await libtensorflowPath();
  for (const [name, value] of Object.entries(ENVIRONMENT)) process.env[name] ??= value;

  await linkTensorFlow(path);
  const library = koffi.load(path);
  const functions = Object.entries(DECLARATIONS).map(([name, declaration]) => {
    const native = library.func(declaration.replace(/^async /, ''));
    return [name, declaration.startsWith('async ') ? promisify(native.async) : native];
  });
  return Object.fromEntries(functions);
}

const RTLD_NOW = 2;

/**
 * TensorFlow registers no GPU unless it can open cuSOLVER by name, but its search path lacks cuSOLVER's folder.
 * Opening the library first by its path makes the name resolve.
 */
const CUSOLVER = '../nvidia/cusolver/lib/libcusolver.so.11';

/** Brings TensorFlow's library into this process for good. That takes a third of a second, on another thread. */
export async function linkTensorFlow(library: string): Promise<void> {
  const dlopen = promisify(koffi.load(null).func('void *dlopen(const char *, int)').async);
  const cusolver = join(dirname(library), CUSOLVER);
  if (existsSync(cusolver)) await dlopen(cusolver, RTLD_NOW);
  await dlopen(library, RTLD_NOW);
}
