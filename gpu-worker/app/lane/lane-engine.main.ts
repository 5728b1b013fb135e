/** The process that holds the CPU lane's engine and TensorFlow. The lane's supervisor starts it. */
import { totalmem } from 'node:os';
import { messageOf } from '../../../contracts/errors.ts';
import type { LaneEvent } from '../../../contracts/fleet/lane.ts';
import { readLaneWiring } from '../../../contracts/wiring.ts';
import { EmbeddedMetrics } from '../../platform/embedded-metrics.ts';
import { makeRoomFor } from '../../platform/garbage.ts';
import { createLogger, type LogSettings } from '../../platform/log.ts';
import { Rpc } from '../../platform/rpc.ts';
import { bytesFromEnvironment } from '../../repository/memory-budget.ts';
import { type Caller, Lane } from './lane.ts';
import { type EngineMethods, processChannel, type SupervisorMethods } from './protocol.ts';

makeRoomFor(0);
// Nothing may outlive its supervisor. An orderly exit would wait for the model that is running.
process.on('disconnect', () => process.kill(process.pid, 'SIGKILL'));

const wiring = readLaneWiring(process.env);
const log = createLogger({
  format: 'json',
  level: (process.env.TENSORLANE_LOG_LEVEL || 'info') as LogSettings['level'],
});
const metrics = new EmbeddedMetrics(wiring.deployment);
const memoryBytes = bytesFromEnvironment('AWS_LAMBDA_FUNCTION_MEMORY_SIZE') ?? totalmem();
const lane = new Lane({ wiring, memoryBytes, log, metrics });

/** CloudWatch reads metrics from the log, and a frozen process may never run again. */
function flushMetrics(): Promise<unknown> {
  const lines = metrics.flush().map((line) => `${line}\n`);
  return new Promise((resolve) => process.stdout.write(lines.join(''), resolve));
}

async function logFailure(work: Promise<void>): Promise<void> {
  await work.catch((error: unknown) => {
    log.error({ err: error }, `The CPU lane failed: ${messageOf(error)}`);
    throw error;
  });
}

const methods: EngineMethods = {
  async invoke({ payload, seconds }) {
    const event: LaneEvent = JSON.parse(new TextDecoder().decode(payload));
    await logFailure(lane.invoke(event, seconds, caller));
    // Every flush repeats the gauges, and CloudWatch charges for each hour in which a metric has data.
    if (event.type !== 'ping') await flushMetrics();
  },
  recordInterruption: ({ model, unfit }) => logFailure(lane.recordInterruption(model, unfit)),
};
const supervisor: Rpc<SupervisorMethods> = new Rpc(processChannel(process), methods);
const caller: Caller = {
  watch: (model, seconds) => supervisor.call('watch', { model, seconds }),
  write: (bytes) => supervisor.call('write', bytes),
  end: () => supervisor.call('end', undefined),
};
