import { existsSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { promisify } from 'node:util';
import koffi from 'koffi';

const RTLD_NOW = 2;

/**
 * TensorFlow registers no GPU unless it can open cuSOLVER by name, and the library that tries has every folder of
 * NVIDIA's on its search path but that one. A library that is in the process already is found by its name.
 */
const CUSOLVER = '../nvidia/cusolver/lib/libcusolver.so.11';

/** Brings TensorFlow's library into this process for good. That takes a third of a second, on another thread. */
export async function linkTensorFlow(library: string): Promise<void> {
  const dlopen = promisify(koffi.load(null).func('void *dlopen(const char *, int)').async);
  const cusolver = join(dirname(library), CUSOLVER);
  if (existsSync(cusolver)) await dlopen(cusolver, RTLD_NOW);
  await dlopen(library, RTLD_NOW);
}
