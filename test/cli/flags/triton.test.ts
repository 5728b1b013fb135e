import { expect, test } from '@jest/globals';
import { Command } from 'commander';
import { addTritonFlags, readTritonFlags } from '../../../cli/flags/triton.ts';

function read(line) {
  const command = new Command().exitOverride().configureOutput({ writeErr: () => {} });
  addTritonFlags(command);
  return readTritonFlags(command.parse(line.split(' ').filter(Boolean), { from: 'user' }));
}

test("without Triton's flags, nothing is decided", () => {
  expect(read('')).toEqual({ repository: { roots: [] }, verbose: false, ignored: [] });
});

test("--model-repository brings Triton's ports, and reads the repository once", () => {
  expect(read('--model-repository=/a --model-store s3://b/c')).toMatchObject({
    repository: { roots: ['/a', 's3://b/c'], pollSeconds: 0 },
    httpPort: 8000,
    grpcPort: 8001,
    metricsPort: 8002,
  });
});

test.each([
  ['--model-control-mode=poll', { repository: { pollSeconds: 15 } }],
  ['--model-control-mode=poll --repository-poll-secs=3', { repository: { pollSeconds: 3 } }],
  ['--model-control-mode=explicit', { repository: { explicit: [] } }],
  ['--model-control-mode=explicit --load-model=a --load-model=*', { repository: { explicit: ['a', '*'] } }],
  [
    '--http-port=9000 --allow-grpc=False --allow-metrics 0',
    { httpPort: 9000, grpcPort: false, metricsPort: undefined },
  ],
  ['--http-address=0.0.0.0 --grpc-address=0.0.0.0 --log-verbose=1', { host: '0.0.0.0', verbose: true }],
  [
    '--strict-model-config=false --backend-config=tensorflow,version=2 --model-namespacing=false',
    { ignored: ['--strict-model-config has no effect here', '--backend-config has no effect here'] },
  ],
])('%s', (line, expected) => {
  expect(read(`--model-repository=/a ${line}`)).toMatchObject(expected);
});

test.each([
  ['--load-model=a', '--load-model needs --model-control-mode=explicit'],
  ['--http-port=70000', 'from 0 to 65535'],
  ['--allow-http=maybe', 'true or false'],
  ['--http-address=0.0.0.0 --grpc-address=127.0.0.1', 'All ports listen on one address'],
  ['--http-restricted-api=model-repository:key=value', '--http-restricted-api is not supported'],
  ['--grpc-use-ssl=true', 'needs --grpc-server-cert and --grpc-server-key'],
  [
    '--grpc-use-ssl=1 --grpc-server-cert=package.json --grpc-server-key=package.json',
    'needs a PEM certificate',
  ],
])('refuses %s', (line, message) => {
  expect(() => read(line)).toThrow(message);
});
