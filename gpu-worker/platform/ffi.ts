/** Calls into C. Koffi takes its settings only before it loads a library, so whatever uses it imports it from here. */
import koffi from 'koffi';

// Koffi runs calls on stacks of its own. TensorFlow's graph passes recurse far past their usual 128 KiB.
const SETTINGS = { async_stack_size: 8 * 2 ** 20, resident_async_pools: 8, max_async_calls: 1024 };

// Koffi's settings and named types are the process's, and a test runner loads this module once for each test file.
if (koffi.config().max_async_calls !== SETTINGS.max_async_calls) {
  koffi.config({ ...koffi.config(), ...SETTINGS });
  koffi.struct('TF_Output', { operation: 'void *', index: 'int' });
}

export { koffi };

export type Pointer = bigint;

/** What each C type is passed as. */
interface Arguments {
  'const char **': readonly string[];
  'const char *': string;
  'void *': Pointer | ArrayBufferView | null;
  'int ': number;
  'size_t ': number;
  'TF_Output ': { readonly operation: Pointer; readonly index: number };
}

type ArgumentOf<Parameter> = Parameter extends `const char **${string}`
  ? Arguments['const char **']
  : { [C in keyof Arguments]: Parameter extends `${C}${string}` ? Arguments[C] : never }[keyof Arguments];

/** The arguments that a C parameter list takes, such as `void *graph, int rank`. */
export type ArgumentsOf<List> = List extends `${infer First}, ${infer Rest}`
  ? [ArgumentOf<First>, ...ArgumentsOf<Rest>]
  : List extends ''
    ? []
    : [ArgumentOf<List>];
