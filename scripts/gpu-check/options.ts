import { Command, InvalidArgumentError, Option } from 'commander';

export interface Options {
  readonly cpu?: boolean;
  readonly tiny?: boolean;
  readonly only?: readonly number[];
  readonly minutes: number;
  readonly out?: string;
  readonly python?: string;
}

function checkNumbers(text: string): number[] {
  if (/^[1-8](,[1-8])*$/.test(text)) return text.split(',').map(Number);
  throw new InvalidArgumentError('It must be numbers from 1 to 8, such as 2,4.');
}

function minutes(text: string): number {
  if (Number(text) > 0 && Number(text) <= 600) return Number(text);
  throw new InvalidArgumentError('It must be above 0, and at most 600.');
}

export function gpuCheckCommand(): Command {
  return new Command('gpu-check')
    .description("Check the server on this machine's GPU. Exits with 1 if a check fails.")
    .option('--only <numbers>', 'run only these checks after the doctor, such as 2,4', checkNumbers)
    .option('--cpu', 'run on the CPU, with buckets on and small counts')
    .option('--tiny', 'use tiny models in place of ResNet-50 and BERT')
    .option('--minutes <minutes>', 'the time for all the checks together', minutes, 9)
    .addOption(
      new Option('--python <program>', "serve PyTorch's models with this Python, and fetch none").env(
        'TENSORLANE_PYTHON',
      ),
    )
    .addOption(
      new Option('--out <folder>', "where to save the table, JSON and the server's logs").env('OUT'),
    );
}
