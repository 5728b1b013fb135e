/** Reports the texts that a backend has cut, as the `text` step reports those that it cuts. */
import type { Metrics } from '../platform/metrics.ts';
import type { NamedTensors, NumericTensor } from '../tensor/tensor.ts';
import type { InferenceCall, ModelInterface } from './call.ts';

/** An optional output of a backend that tokenizes texts itself: whether each was longer than the model reads. */
const TRUNCATED = 'truncated';

export function cutsTexts({ signature }: InferenceCall): boolean {
  return signature.optionalOutputs?.some(({ name }) => name === TRUNCATED) ?? false;
}

/** Runs a call for which `cutsTexts` holds, and gives only the outputs that it asked for. */
export async function runNotingCuts(
  call: InferenceCall,
  run: (call: InferenceCall) => Promise<NamedTensors>,
  model: Pick<ModelInterface, 'name' | 'config'>,
  metrics: Metrics,
): Promise<NamedTensors> {
  const usual = model.config.outputs ?? call.signature.outputs.map(({ name }) => name);
  const wanted = call.outputs?.length ? call.outputs : usual;
  const outputs = await run({
    ...call,
    outputs: wanted.includes(TRUNCATED) ? wanted : [...wanted, TRUNCATED],
  });
  const flags = (outputs.get(TRUNCATED) as NumericTensor).data as Uint8Array;
  const rows = [...flags.keys()].filter((row) => flags[row]);
  if (rows.length > 0 && !call.uncounted) {
    metrics.series('TruncatedTexts', { model: model.name })(rows.length);
    call.onTruncated?.(rows);
  }
  return new Map([...outputs].filter(([name]) => wanted.includes(name)));
}
