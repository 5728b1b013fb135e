import { execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { afterAll, beforeAll, describe, expect, test } from '@jest/globals';
import { typesOf } from '../../cli/inspect/types.ts';
import { packagePath } from '../../contracts/installation.ts';
import { describeInChromium, openPage } from '../support/chromium.ts';
import { pythonProgram } from '../support/python.ts';
import { serve } from '../support/tensorlane.ts';

const images = (path = '') => packagePath('examples/image-classification', path);
const search = (path = '') => packagePath('examples/semantic-search', path);
const TSX = ['--import', 'tsx'];

execFileSync(pythonProgram('pretrained'), [images('export.py')], {
  env: { ...process.env, HF_HUB_DISABLE_TELEMETRY: '1' },
  stdio: 'pipe',
});
execFileSync(search('download.sh'), { env: process.env, stdio: 'pipe' });

let server;
beforeAll(async () => {
  server = await serve([images('models'), search('models'), '--cors-origin', '*']);
});

test.each([
  ['resnet', images('resnet.ts')],
  ['minilm', search('page/minilm.ts')],
])('the types of %s are what inspect writes', async (name, file) => {
  const model = (await server.call(`/docs/models/${name}`)).json;
  expect(readFileSync(file, 'utf8')).toBe(
    `${typesOf({ ...model, signatures: model.signatures.slice(0, 1) })}\n`,
  );
});

describe('image classification', () => {
  test('knows a cat and a cup of coffee', () => {
    const args = [...TSX, 'classify.ts', '--url', server.url, 'photos/cat.png', 'photos/coffee.png'];
    const printed = execFileSync(process.execPath, args, { cwd: images(), encoding: 'utf8' });
    expect(printed).toMatch(/^photos\/cat\.png\n(.* cat\n){3}photos\/coffee\.png\n.*espresso\n/);
  });

  test("gives the cat the scores of transformers' own pipeline", async () => {
    const { json } = await server.call('/v1/models/resnet:predict', readFileSync(images('photos/cat.png')));
    // From pipeline("image-classification", "microsoft/resnet-50") in transformers 5.27.1, with its Pillow processor.
    const expected = [0.49783, 0.24864, 0.22493];
    expect(json.predictions[0].scores.slice(0, 3)).toEqual(expected.map((score) => expect.closeTo(score, 3)));
  });
});

describeInChromium('semantic search', () => {
  let bundler;
  afterAll(() => bundler?.kill());

  test('finds passages that share no word with the question, and says when the server is gone', async () => {
    bundler = spawn(process.execPath, [...TSX, 'serve-page.ts', '--url', server.url, '--port', '0'], {
      cwd: search(),
    });
    const [, port] = /localhost:(\d+)/.exec(await once(bundler.stdout, 'data'));
    const { page, problems } = await openPage(`http://127.0.0.1:${port}`);
    const best = (text) => page.locator('li:first-child', { hasText: text }).waitFor();
    await best('full refund');
    await page.getByLabel('Question').fill('forgot my login');
    await best('reset your password');

    await server.stop();
    await page.getByLabel('Question').fill('anyone there?');
    expect(await page.getByRole('alert').textContent()).toContain(`Cannot reach ${server.url}`);
    expect(problems).toEqual([]);
  });
});
