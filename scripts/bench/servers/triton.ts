import { cpSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { startTriton } from '../../peers/triton.ts';
import { type BenchModel, PEERS_ENVIRONMENT, PYTHON_CODE } from '../models.ts';
import type { Server, Tuning } from './server.ts';

/** The real Triton server, which runs the model through its Python backend: the wheel has no other. */
export async function serveWithTriton(
  model: BenchModel,
  tuning: Tuning,
  repository: string,
): Promise<Server> {
  const { name, folder, input, output } = model;
  const parameters = Object.entries({ code: PYTHON_CODE, model: folder, threads: tuning.threads });
  cpSync(join(PYTHON_CODE, 'triton_model.py'), join(repository, name, '1/model.py'));
  writeFileSync(
    join(repository, name, 'config.pbtxt'),
    `backend: "python"
    max_batch_size: ${tuning.maxBatchSize}
    input { name: "${input.name}" data_type: TYPE_${input.datatype.replace('BYTES', 'STRING')} dims: [${input.shape.slice(1)}] }
    output { name: "${output.name}" data_type: TYPE_FP32 dims: [${output.shape.slice(1)}] }
    dynamic_batching { max_queue_delay_microseconds: ${tuning.delayMs * 1000} }
    instance_group { kind: KIND_CPU count: ${tuning.copies} }
    ${parameters.map(([key, value]) => `parameters { key: "${key}" value { string_value: "${value}" } }`).join('\n')}`,
  );
  const { url, grpcAddress, pid, stop } = await startTriton({ repository, environment: PEERS_ENVIRONMENT });
  const portOf = (address: string): number => Number(address.split(':').at(-1));
  return { pid, stop, httpPort: portOf(url), grpcPort: portOf(grpcAddress) };
}
