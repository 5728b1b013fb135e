/** Holds all of the GPU's free memory but `leaveBytes`, until its parent goes. Its argument is that, in JSON. */
import { setTimeout as sleep } from 'node:timers/promises';
import koffi from 'koffi';

const { leaveBytes }: { leaveBytes: number } = JSON.parse(process.argv[2] as string);

async function hold(): Promise<{ heldBytes: number; freeBytes: number }> {
  const driver = koffi.load('libcuda.so.1');
  function call(declaration: string, ...args: unknown[]): void {
    const status: number = driver.func(`int ${declaration}`)(...args);
    if (status !== 0) throw new Error(`${declaration} gave CUDA error ${status}.`);
  }
  function freeBytes(): number {
    const free = new BigUint64Array(1);
    call('cuMemGetInfo_v2(void *, void *)', free, new BigUint64Array(1));
    return Number(free[0]);
  }

  const [device, context] = [new Int32Array(1), new BigUint64Array(1)];
  call('cuInit(unsigned int)', 0);
  call('cuDeviceGet(void *, int)', device, 0);
  call('cuDevicePrimaryCtxRetain(void *, int)', context, device[0]);
  call('cuCtxSetCurrent(uint64_t)', context[0]);
  // The driver takes a while to free what a killed server held.
  for (let last = 0; last < freeBytes(); await sleep(500)) last = freeBytes();
  const heldBytes = Math.max(0, freeBytes() - leaveBytes);
  if (heldBytes > 0) call('cuMemAlloc_v2(void *, size_t)', new BigUint64Array(1), heldBytes);
  return { heldBytes, freeBytes: freeBytes() };
}

try {
  console.log('holding', JSON.stringify(await hold()));
  process.on('disconnect', () => process.exit());
} catch (error) {
  console.error(String(error));
}
