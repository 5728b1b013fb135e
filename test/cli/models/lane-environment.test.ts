import { expect, jest, test } from '@jest/globals';
import { publishForWorkers } from '../../../cli/models/environment.ts';
import { startAws } from '../../support/aws.ts';

const { bucket } = await startAws();
const lockOf = (text) => ({
  platform: 'linux-x64',
  python: '3.12',
  conda: [],
  wheels: [{ name: 'a', text, hashes: [] }],
});

/** What `push` says of environments that it is told not to publish. */
async function linesFor(locks) {
  const write = jest.spyOn(process.stderr, 'write').mockReturnValue(true);
  await publishForWorkers(bucket, locks, 'never');
  const lines = write.mock.calls.map(([line]) => line);
  write.mockRestore();
  return lines;
}

test("the CPU lane's environment is a second one only where it differs from the workers'", async () => {
  const forWorkers = lockOf('a==1');
  expect(await linesFor({ forWorkers })).toEqual([expect.not.stringContaining('CPU lane')]);
  expect(await linesFor({ forWorkers, forLane: lockOf('a==1') })).toEqual([
    expect.stringMatching(/worker builds it.*CPU lane cannot serve/),
  ]);
  expect(await linesFor({ forWorkers, forLane: lockOf('a==2') })).toEqual([
    expect.not.stringContaining('CPU lane'),
    expect.stringMatching(/for a CPU is not published.*CPU lane cannot serve/),
  ]);
});
