import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { freePorts } from '../../free-ports.ts';
import { pythonProgram } from '../../python.ts';
import { type BenchModel, PEERS_ENVIRONMENT, PYTHON_CODE } from '../models.ts';
import { type Server, startProgram, type Tuning } from './server.ts';

export async function serveWithMlServer(model: BenchModel, tuning: Tuning, folder: string): Promise<Server> {
  const [httpPort, grpcPort] = (await freePorts(2)) as [number, number];
  const write = (file: string, settings: object): void =>
    writeFileSync(join(folder, file), JSON.stringify(settings));
  write('settings.json', {
    host: '127.0.0.1',
    http_port: httpPort,
    grpc_port: grpcPort,
    grpc_max_message_length: 2 ** 28,
    // With none, the model runs in the server's own process.
    parallel_workers: tuning.copies > 1 ? tuning.copies : 0,
    // Each of these costs time on every request.
    debug: false,
    metrics_endpoint: null,
    gzip_enabled: false,
  });
  write('model-settings.json', {
    name: model.name,
    implementation: 'mlserver_model.Model',
    max_batch_size: tuning.maxBatchSize,
    max_batch_time: tuning.delayMs / 1000,
    parameters: { extra: { model: model.folder, threads: tuning.threads } },
  });
  const running = await startProgram(
    [pythonProgram(PEERS_ENVIRONMENT, 'mlserver'), 'start', folder],
    { cwd: folder, env: { ...process.env, PYTHONPATH: PYTHON_CODE } },
    `http://127.0.0.1:${httpPort}/v2/models/${model.name}/ready`,
  );
  return { ...running, httpPort, grpcPort };
}
