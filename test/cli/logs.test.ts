import { expect, test } from '@jest/globals';
import { stackWith, startScriptedAws } from '../support/scripted-aws.ts';
import { eventually, startTensorlane, tensorlane } from '../support/tensorlane.ts';

const aws = await startScriptedAws();
const start = Date.now() - 20_000;
const entry = (msg, fields = {}) => JSON.stringify({ level: 'info', msg, ...fields });
const LINES = [
  ['g', 'START RequestId: 1 Version: $LATEST\n'],
  ['w', entry('Loaded "half"')],
  ['g', entry('POST 200', { requestId: 'r-1', status: 200 })],
  ['w', entry('It failed', { requestId: 'r-1', level: 'error' })],
  ['w', '{"_aws":{},"Requests":1}'],
  ['g', 'REPORT RequestId: 1\tDuration: 3 ms\t\n'],
  ['g', 'REPORT RequestId: 2\tDuration: 240000 ms\tStatus: timeout\n'],
  ['s', 'Error: crashed\n    at main\u001b[2J'],
];
aws.replies = {
  DescribeStacks: { Stacks: [stackWith({ url: aws.endpoint })] },
  // One event to a page, after an empty one, as CloudWatch may give them.
  FilterLogEvents({ logGroupName, startTime, nextToken }) {
    const events = LINES.map(([group, message], at) => ({
      group,
      message,
      eventId: `${at}`,
      timestamp: start + at,
    }));
    const matching = events.filter(
      ({ group, timestamp }) => group === logGroupName && timestamp >= startTime,
    );
    const at = Number(nextToken ?? -1);
    return {
      events: at < 0 ? [] : matching.slice(at, at + 1),
      nextToken: at < matching.length ? `${at + 1}` : undefined,
    };
  },
};
const logs = (...args) => tensorlane(['logs', ...args], { env: aws.env });
const withoutTimes = (text) => text.replace(/^\S+Z /gm, '');

test('the parts are merged by time, without metrics or routine, and their text cannot steer the terminal', async () => {
  expect(withoutTimes((await logs()).stdout).split('\n')).toEqual([
    'worker  Loaded "half"',
    'gateway POST 200 (request r-1)',
    'worker  error: It failed (request r-1)',
    'gateway REPORT RequestId: 2  Duration: 240000 ms  Status: timeout',
    'scaler  Error: crashed',
    '        at main\\x1b[2J',
    '',
  ]);
});

test('--grep matches the text as it is printed', async () => {
  expect(withoutTimes((await logs('--grep', '"half"')).stdout)).toBe('worker  Loaded "half"\n');
});

test("--json gives one part's lines for a request with all their fields", async () => {
  const { stdout } = await logs('gateway', '--request', 'r-1', '--json');
  expect(JSON.parse(stdout)).toMatchObject({
    source: 'gateway',
    status: 200,
    time: new Date(start + 2).toISOString(),
  });
});

test('a time that cannot be read is refused, with the forms that can', async () => {
  expect(await logs('--since', '10')).toMatchObject({
    code: 1,
    stderr: expect.stringContaining('such as 30m'),
  });
});

test('--follow prints a line that arrives late, and none twice', async () => {
  const { output } = await startTensorlane(['logs', 'worker', '--follow'], /It failed/, { env: aws.env });
  LINES.push(['w', entry('Late')]);
  await eventually(() => output.stdout.includes('Late'));
  expect(withoutTimes(output.stdout)).toBe(
    'worker  Loaded "half"\nworker  error: It failed (request r-1)\nworker  Late\n',
  );
});
