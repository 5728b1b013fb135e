import { fileURLToPath } from 'node:url';
import { beforeAll, describe } from '@jest/globals';
import { fixtures } from '../../../support/python.ts';
import { pythonCases } from '../../../support/python-cases.ts';
import { serve } from '../../../support/tensorlane.ts';

const roots = [fixtures('small-models'), fixtures('tf-serving')];

let server;
beforeAll(async () => {
  server = await serve(roots);
});

describe('with tensorflow-serving-api', () => {
  const script = fileURLToPath(new URL('grpc-cases.py', import.meta.url));
  pythonCases('tensorflow', script, () => [server.grpcAddress, roots[0]]);
});
