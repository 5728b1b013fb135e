import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, expect, test } from '@jest/globals';
import { fixtures } from '../../../support/python.ts';
import { serve } from '../../../support/tensorlane.ts';
import { torchPython } from '../../../support/torch-python.ts';

const folder = fixtures('sentence-models', await torchPython());
const { texts, embeddings } = JSON.parse(readFileSync(join(folder, 'expected.json')));

let server;
beforeAll(async () => {
  server = await serve([join(folder, 'models')]);
});

test.each(Object.keys(embeddings))(
  'all-MiniLM-L6-v2, %s, is within 1e-4 of sentence-transformers',
  async (name) => {
    const { predictions } = (await server.call(`/v1/models/${name}:predict`, { instances: texts })).json;
    const near = (vector) => vector.map((value) => expect.closeTo(value, Math.log10(0.5 / 1e-4)));
    expect(predictions).toEqual(embeddings[name].map(near));
  },
);
