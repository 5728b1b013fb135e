/** A host whose models do what the name of the output that is asked for says. */
import { writeSync } from 'node:fs';
import { setTimeout } from 'node:timers/promises';
import { TensorlaneError } from '../../../../contracts/errors.ts';
import { answerRequests } from '../../../../gpu-worker/backends/host/answer-requests.ts';

const waiting = [];

function act(deed) {
  if (deed === 'refuse') throw new TensorlaneError('invalid', 'refused');
  if (deed === 'hang') Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0);
  if (deed === 'crash') {
    writeSync(2, 'Check failed: size > 0');
    process.exit(134);
  }
}

const step = { dtype: 'float64', shape: [], data: Float64Array.of(Number.NaN) };
const signature = {
  name: 'act',
  inputs: [{ name: 'step', dtype: 'float64', shape: [], defaultValue: step }],
  outputs: [],
  inputRanges: new Map([['ids', [-3, 2]]]),
};

async function load({ path }) {
  act(path);
  return {
    facts: {
      device: 'CPU',
      signatures: new Map([['act', signature]]),
      concurrency: path === 'wide' ? 3 : 1,
      warnings: [],
    },
    async run(_inputs, { outputs: [deed] }) {
      act(deed);
      if (deed === 'dawdle') await setTimeout(200);
      if (deed === 'wait') await new Promise((resolve) => waiting.push(resolve));
      if (deed === 'release') for (const resolve of waiting.splice(0)) resolve();
      return new Map([['pid', { dtype: 'int32', shape: [], data: Int32Array.of(process.pid) }]]);
    },
    close: async () => {},
  };
}

answerRequests({ check: async () => {}, load });
