import { TensorlaneError } from '../contracts/errors.ts';
import type { Catalog } from './models/catalog.ts';
import { readGpus } from './telemetry/gpu.ts';

const REMEDY =
  'A GPU instance that computes on its CPU costs as much and is far slower. To allow it, unset TENSORLANE_REQUIRE_GPU.';

/** Rejects if the driver shows no GPU. Later, reports a TensorFlow or ONNX model that landed on the CPU anyway. */
export async function insistOnGpu(catalog: Catalog, onFatal: (error: Error) => void): Promise<void> {
  if ((await readGpus()).length === 0) {
    throw new TensorlaneError(
      'precondition',
      `TENSORLANE_REQUIRE_GPU is set, but nvidia-smi shows no GPU. ${REMEDY}`,
    );
  }
  const check = (): void => {
    const onCpu = catalog
      .loaded()
      .find(({ model }) => /savedmodel|graphdef|onnx/.test(model.format) && !model.device.startsWith('GPU'));
    if (onCpu === undefined) return;
    const problem = `The driver shows a GPU, but the runtime of ${onCpu.name} cannot use it. Is this the CUDA image?`;
    onFatal(new TensorlaneError('precondition', `${problem} ${REMEDY}`));
  };
  catalog.onChange(check);
  check();
}
