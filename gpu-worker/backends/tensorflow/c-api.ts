/** The part of TensorFlow's C API that serving needs. */
import { existsSync } from 'node:fs';
import { totalmem } from 'node:os';
import { dirname, join } from 'node:path';
import { promisify } from 'node:util';
import { type ErrorKind, TensorlaneError } from '../../../contracts/errors.ts';
import { type ArgumentsOf, koffi, type Pointer } from '../../platform/ffi.ts';
import { libtensorflowPath } from '../../platform/runtimes/libtensorflow.ts';
import { machineFaultIn } from '../run-failure.ts';

/** Variables that TensorFlow reads as it starts. A value that the user has set is kept. */
const ENVIRONMENT: Readonly<Record<string, string>> = {
  // Every failure also comes back as a status, which we report with its request.
  TF_CPP_MIN_LOG_LEVEL: '3',
  // TensorFlow turns oneDNN on for newer processors. Its kernels abort the process on an input of the wrong rank.
  TF_ENABLE_ONEDNN_OPTS: '0',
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

/** The C declaration behind each function. Those marked `async` run on libuv's threads. */
const DECLARATIONS = {
  version: 'const char *TF_Version()',
  newStatus: 'void *TF_NewStatus()',
  deleteStatus: 'void TF_DeleteStatus(void *status)',
  statusCode: 'int TF_GetCode(void *status)',
  statusMessage: 'const char *TF_Message(void *status)',

  newBuffer: 'void *TF_NewBufferFromString(void *bytes, size_t length)',
  newEmptyBuffer: 'void *TF_NewBuffer()',
  deleteBuffer: 'void TF_DeleteBuffer(void *buffer)',
  copyMemory: 'void memcpy(void *target, void *source, size_t length)',

  allocateTensor: 'void *TF_AllocateTensor(int type, void *dims, int rank, size_t bytes)',
  deleteTensor: 'void TF_DeleteTensor(void *tensor)',
  tensorIfUnshared: 'void *TF_TensorMaybeMove(void *tensor)',
  tensorType: 'int TF_TensorType(void *tensor)',
  tensorRank: 'int TF_NumDims(void *tensor)',
  tensorSize: 'int64_t TF_Dim(void *tensor, int axis)',
  tensorBytes: 'size_t TF_TensorByteSize(void *tensor)',
  tensorData: 'void *TF_TensorData(void *tensor)',
  initString: 'void TF_StringInit(void *element)',
  setString: 'void TF_StringCopy(void *element, void *bytes, size_t length)',
  stringData: 'void *TF_StringGetDataPointer(void *element)',
  stringLength: 'size_t TF_StringGetSize(void *element)',
  freeString: 'void TF_StringDealloc(void *element)',

  newGraph: 'void *TF_NewGraph()',
  deleteGraph: 'async void TF_DeleteGraph(void *graph)',
  newImportOptions: 'void *TF_NewImportGraphDefOptions()',
  deleteImportOptions: 'void TF_DeleteImportGraphDefOptions(void *options)',
  importGraph: 'async void TF_GraphImportGraphDef(void *graph, void *graphDef, void *options, void *status)',
  findOpDef: 'void TF_GraphGetOpDef(void *graph, const char *op, void *buffer, void *status)',
  findOperation: 'void *TF_GraphOperationByName(void *graph, const char *name)',
  outputCount: 'int TF_OperationNumOutputs(void *operation)',
  outputType: 'int TF_OperationOutputType(TF_Output output)',
  outputRank: 'int TF_GraphGetTensorNumDims(void *graph, TF_Output output, void *status)',
  outputShape: 'void TF_GraphGetTensorShape(void *graph, TF_Output of, void *dims, int rank, void *status)',
  loadOpLibrary: 'async void *TF_LoadLibrary(const char *path, void *status)',

  newSessionOptions: 'void *TF_NewSessionOptions()',
  deleteSessionOptions: 'void TF_DeleteSessionOptions(void *options)',
  setConfig: 'void TF_SetConfig(void *options, void *config, size_t length, void *status)',
  newSession: 'async void *TF_NewSession(void *graph, void *options, void *status)',
  loadSavedModel:
    'async void *TF_LoadSessionFromSavedModel(void *options, void *runOptions, const char *folder, const char **tags, int tagCount, void *graph, void *metaGraph, void *status)',
  runSession:
    'async void TF_SessionRun(void *session, void *runOptions, void *feeds, void *fed, int feedCount, void *fetches, void *fetched, int fetchCount, void *targets, int targetCount, void *runMetadata, void *status)',
  closeSession: 'async void TF_CloseSession(void *session, void *status)',
  deleteSession: 'async void TF_DeleteSession(void *session, void *status)',
  listDevices: 'void *TF_SessionListDevices(void *session, void *status)',
  deviceCount: 'int TF_DeviceListCount(void *devices)',
  deviceType: 'const char *TF_DeviceListType(void *devices, int index, void *status)',
  deleteDevices: 'void TF_DeleteDeviceList(void *devices)',
} as const;

type ResultOf<Head> = Head extends `async ${infer Rest}`
  ? Promise<ResultOf<Rest>>
  : Head extends `void *${string}`
    ? Pointer
    : Head extends `const char *${string}`
      ? string
      : Head extends `void ${string}`
        ? undefined
        : number;

/** The functions, typed by their declarations. Koffi gives a C null pointer as `null`. */
export type CApi = {
  [Name in keyof typeof DECLARATIONS]: (typeof DECLARATIONS)[Name] extends `${infer Head}(${infer List})`
    ? (...args: ArgumentsOf<List>) => ResultOf<Head>
    : never;
};

let opening: Promise<CApi> | undefined;

/** Fetches and loads the library, once. */
export function openCApi(): Promise<CApi> {
  opening ??= bind().catch((error) => {
    opening = undefined;
    throw error;
  });
  return opening;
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
