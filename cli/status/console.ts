import { stripVTControlCharacters } from 'node:util';
import { type EC2Client, GetConsoleOutputCommand } from '@aws-sdk/client-ec2';
import { CONSOLE_TAG } from '../../contracts/aws/stack-outputs.ts';
import { messageOf } from '../../contracts/errors.ts';

const MAX_LINES = 8;
const MAX_LINE_LENGTH = 300;

/** The agent and the firewall rule, a unit or the boot script that failed, the GPU's driver, and the kernel's end. */
const TELLING = new RegExp(
  `${CONSOLE_TAG}:|\\[FAILED\\]|cloud-init:.*(fail|error)|NVRM:|Out of memory|Kernel panic`,
  'i',
);
/** What differs between the repeats of a line: the uptime, the process and the time of day. */
const STAMPS = /^\[ *[\d.]+\] |(?<=\w)\[\d+\](?=:)| time=\S+/g;

/** What an instance's console says about its boot, under a heading. It never rejects, since it only adds evidence. */
export async function readConsole(
  client: EC2Client,
  InstanceId: string,
  running: boolean,
): Promise<string[]> {
  try {
    // EC2 returns 64 KB at most. Without `Latest`, that is what it saved when the instance last started or ended.
    const { Output = '' } = await client.send(new GetConsoleOutputCommand({ InstanceId, Latest: running }));
    const lines = tellingLines(Buffer.from(Output, 'base64').toString());
    if (lines.length === 0) return [`EC2 has no console output of ${InstanceId}.`];
    return [`The console of ${InstanceId} says:`, ...lines.map((line) => `> ${line}`)];
  } catch (error) {
    return [`The console of ${InstanceId} was not read: ${messageOf(error)}`];
  }
}

/** The last few different lines that tell of the boot, or else the last few of any kind. */
function tellingLines(output: string): string[] {
  const lines = output
    .split('\n')
    .map((line) => stripVTControlCharacters(line).replace(STAMPS, '').trim().slice(0, MAX_LINE_LENGTH))
    .filter(Boolean);
  const telling = lines.filter((line) => TELLING.test(line));
  const newestFirst = (telling.length > 0 ? telling : lines).reverse();
  return [...new Set(newestFirst)].slice(0, MAX_LINES).reverse();
}
