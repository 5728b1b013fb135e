import { createCipheriv } from 'node:crypto';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, expect, test } from '@jest/globals';
import sharp from 'sharp';
import { modelDocsKey, REQUEST_BODIES_PREFIX } from '../../contracts/aws/bucket-keys.ts';
import { describeInChromium, openPage } from '../support/chromium.ts';
import { configuredModels } from '../support/configured-models.ts';
import { startDev } from '../support/dev.ts';
import { runShownCode, screenshot, shownCode } from '../support/playground.ts';
import { fixtures } from '../support/python.ts';
import { eventually, scratchFolder, startTensorlane, tensorlane } from '../support/tensorlane.ts';

const ours = (name) => join(fixtures('playground'), name);
const small = (name) => join(fixtures('small-models'), name);
const SIDES = '{"instances": [{"width": 3, "height": 4}]}';

/** A JPEG of about 5.7 MB: noise around the color 200, 120, 40. */
function largePhoto() {
  const raw = { width: 3000, height: 2250, channels: 3 };
  const noise = createCipheriv('aes-128-ctr', Buffer.alloc(16), Buffer.alloc(16)).update(
    Buffer.alloc(3000 * 2250 * 3),
  );
  const pixels = noise.map((byte, at) => [200, 120, 40][at % 3] + (byte % 65) - 32);
  return sharp(pixels, { raw }).jpeg({ quality: 98 }).toBuffer();
}

describeInChromium('the playground in dev', () => {
  const repository = configuredModels({
    colors: [join(fixtures('processing'), 'models/colors'), 'image:\nclasses: { names: [red, green, blue] }'],
    half: [small('half')],
    shapes: [ours('shapes'), 'versions: all'],
    shares: [ours('shares')],
    slow: [small('slow')],
  });
  const folder = scratchFolder();
  let dev;
  let page;
  let problems;
  beforeAll(async () => {
    dev = await startDev(['--models', repository, '--asleep', '--no-cpu-lane']);
    writeFileSync(join(folder, 'holiday photo.jpg'), await largePhoto());
  });

  const press = (name) => page.getByRole('button', { name, exact: true }).click();
  const result = () => page.getByRole('region', { name: 'Result', exact: true });
  const editor = () => page.getByLabel('Request body');
  const link = (name) => page.getByRole('link', { name, exact: true });
  const select = (name) => page.getByRole('combobox', { name });
  const sees = (text, within = page) => within.getByText(text).first().waitFor();
  async function pick(name) {
    await link(name).click();
    await page.getByRole('heading', { name, exact: true }).waitFor();
  }
  async function run(body) {
    await editor().fill(body);
    await press('Run');
  }
  /** Waits until the answer is this one, as JSON. */
  const answers = (predictions) =>
    eventually(async () => {
      expect(JSON.parse(await result().locator('pre').textContent())).toEqual({ predictions });
      return true;
    });

  test('starts a worker for a model that none has loaded, and says so in plain words', async () => {
    // Until the test lets it through, the request that wakes the worker is held back.
    const held = Promise.withResolvers();
    ({ page, problems } = await openPage(`${dev.url}/docs#jobs`));
    await page.route('**/docs/models/half*', (route) => held.promise.then(() => route.continue()), {
      times: 1,
    });
    await link('half').click();
    await sees('Starting a worker');
    expect(await page.locator('main').textContent()).not.toMatch(/tensorlane|Prefer/);
    await screenshot(page, 'starting');
    expect(dev.log()).not.toContain('Waking the worker');
    held.resolve();
    await run('{"instances": [4]}');
    await answers([4]);
  });

  test('keeps the chosen version and signature in the URL, and calls just those', async () => {
    await pick('shapes');
    await select('Signature').selectOption('diagonal');
    await sees('diagonal', page.getByRole('region', { name: 'Gives' }));
    expect(new URL(page.url()).hash).toBe('#models/shapes?signature=diagonal');

    await select('Version').selectOption('1');
    await sees('Version 1 has no signature "diagonal", so this is "serving_default"');
    await select('Signature').selectOption('perimeter');
    await sees('perimeter', page.getByRole('region', { name: 'Gives' }));
    expect(new URL(page.url()).hash).toBe('#models/shapes?version=1&signature=perimeter');
    await page.reload();
    await run('{"signature_name": "perimeter", "instances": [{"width": 3, "height": 4}]}');
    await answers([14]);
    expect([await select('Version').inputValue(), await select('Signature').inputValue()]).toEqual([
      '1',
      'perimeter',
    ]);
    expect(await page.locator('.code').textContent()).toContain('/v1/models/shapes/versions/1:predict');
    await screenshot(page, 'versions');
  });

  test('warns of a body that calls another signature than the chosen one', async () => {
    await editor().fill(SIDES);
    await sees('This calls the default signature. For the chosen one, write "signature_name": "perimeter".');
  });

  test('keeps edits across signatures, versions and models, and marks an answer that is not theirs', async () => {
    await select('Signature').selectOption('serving_default');
    await sees('area', page.getByRole('region', { name: 'Gives' }));
    await run(SIDES);
    await answers([12]);
    await select('Signature').selectOption('perimeter');
    await answers([14]);
    await pick('half');
    await page.goBack();
    await select('Signature').selectOption('serving_default');
    await answers([12]);
    expect(await editor().inputValue()).toBe(SIDES);
    expect(await result().getByText('Out of date').count()).toBe(0);

    await editor().fill(SIDES.replace('3', '5'));
    await sees('Out of date. The input has changed', result());
    await screenshot(page, 'stale');
    await editor().fill(SIDES);
    expect(await result().getByText('Out of date').count()).toBe(0);

    await select('Version').selectOption('');
    await sees('Out of date. Another version gave this', result());
    await press('Run');
    await answers([6]);
    expect(await result().getByText('Out of date').count()).toBe(0);
  });

  test('marks the line of a mistake in the JSON, and gives no offset', async () => {
    await run('{\n  "instances": [\n    {"width": 3 "height": 4}\n  ]\n}');
    expect(await result().getByRole('alert').textContent()).toBe(
      'Line 3: Expected a comma or }, but found "height".',
    );
    const [area, mark] = [await editor().boundingBox(), await page.locator('mark').boundingBox()];
    // Two lines and the textarea's border and padding lie above it.
    expect(mark.y - area.y).toBeCloseTo(2 * mark.height + 13, 0);
    await screenshot(page, 'syntax');
    await press('Line 3');
    await page.keyboard.type(', "height"');
    expect(await page.locator('mark').count()).toBe(0);
  });

  test('suggests the input that a misspelt name stands for', async () => {
    await run('{\n  "instances": [{\n    "widht": 3,\n    "height": 4\n  }]\n}');
    await sees('Line 3: "widht" is unknown. Did you mean "width"?', result());
    expect(await page.locator('mark').textContent()).toBe('    "widht": 3,');
    await screenshot(page, 'misspelt');
    await press('Reset');
    expect(await editor().inputValue()).toContain('"width"');
  });

  test('says that a link names a version or a model that does not exist', async () => {
    await page.goto(`${dev.url}/docs#models/shapes?version=7`);
    await sees('There is no version 7. Its versions: 2, 1.');
    await page.goto(`${dev.url}/docs#models/shape%`);
    await sees('There is no model "shape%".');
  });

  test('shows progress during a slow call, which the keyboard can cancel', async () => {
    await pick('slow');
    await editor().fill('{"instances": [3]}');
    await page.keyboard.press('Control+Enter');
    await result().locator('.spinner').waitFor();
    await sees(/^[1-3] s$/, result());
    await screenshot(page, 'running');
    await press('Run');
    const dropped = page.waitForEvent('requestfailed');
    await result().getByRole('button', { name: 'Cancel' }).press('Enter');
    expect((await dropped).url()).toContain('/v1/models/slow:predict');
    await sees('Cancelled', result());
    expect(await page.evaluate(() => document.activeElement.textContent)).toBe('Run');
  });

  test('shows an output that happens to sum to 1 as numbers', async () => {
    await pick('shares');
    await run('{"instances": [[1, 1, 2]]}');
    await answers([[0.25, 0.25, 0.5]]);
    expect(await result().getByRole('meter').count()).toBe(0);
  });

  test('copies a call that holds NaN as code that makes that call', async () => {
    await pick('half');
    await editor().fill('{\n  "instances": [NaN, -Infinity, 4]\n}');
    const printed = await runShownCode(page, folder);
    expect(printed).toEqual(Array(3).fill(expect.stringMatching(/\[nan, ?-inf(inity)?, ?4(\.0)?\]/i)));
  });

  test('gives the classes of a photo that is too large for the gateway, from its very bytes', async () => {
    const photo = readFileSync(join(folder, 'holiday photo.jpg'));
    expect(photo.length).toBeGreaterThan(5.5e6);
    await pick('colors');
    await page.getByLabel('Image', { exact: true }).setInputFiles(join(folder, 'holiday photo.jpg'));
    await page.locator('.bars').waitFor();
    expect(await page.locator('.bars bdi').allTextContents()).toEqual(['red', 'green', 'blue']);
    const percents = (await page.locator('.bars .figure').allTextContents()).map(Number.parseFloat);
    expect(percents).toEqual([200, 120, 40].map((level) => expect.closeTo(level / 2.55, 0)));
    await screenshot(page, 'photo');
    const [{ key }] = await dev.bucket.list(REQUEST_BODIES_PREFIX);
    expect(photo.equals(await (await dev.bucket.get(key)).Body.transformToByteArray())).toBe(true);
  });

  test('copies that call as code that uploads the photo, and offers the file that the code needs', async () => {
    for (const code of Object.values(await shownCode(page)))
      expect(code).toContain('Run this in the folder that holds holiday photo.jpg.');
    const [download] = await Promise.all([page.waitForEvent('download'), press('Save the file')]);
    const elsewhere = scratchFolder();
    await download.saveAs(join(elsewhere, download.suggestedFilename()));
    await result().getByRole('button', { name: 'JSON' }).click();
    const { predictions } = JSON.parse(await result().locator('pre').textContent());
    const printed = await runShownCode(page, elsewhere);
    expect(printed.map((text) => JSON.parse(text.replaceAll("'", '"')))).toEqual(
      Array(3).fill({ predictions }),
    );
  });

  test('names the rule that a bucket needs, when the browser cannot upload to it', async () => {
    await page.route(`${dev.endpoint}/**`, (route) => route.abort(), { times: 1 });
    await press('Run');
    await sees(`its CORS rules must allow PUT from ${dev.url}.`, result());
  });

  test('withdraws a queued request when its call is cancelled', async () => {
    await page.route('**/v1/requests/*', () => {}, { times: 1 });
    await Promise.all([page.waitForRequest('**/v1/requests/*'), press('Run')]);
    const withdrawn = page.waitForResponse((response) => response.request().method() === 'DELETE');
    await page.keyboard.press('Escape');
    expect((await withdrawn).status()).toBe(204);
    await sees('Cancelled', result());
  });

  test('sends such a photo to the proxy as it is', async () => {
    const { match } = await startTensorlane(['proxy', '--port', '0', '--url', dev.url], /Playground: (\S+)/);
    const proxied = await openPage(`${match[1]}#models/colors`);
    await proxied.page.getByLabel('Image', { exact: true }).setInputFiles(join(folder, 'holiday photo.jpg'));
    expect(await proxied.page.locator('.bars li:first-child bdi').textContent()).toBe('red');
    await proxied.page.close();
  });

  test("offers a finished job's id, its results and its failed rows, as text", async () => {
    const lines = ['{"x": 2}', '{"x": "<img src=x onerror=alert(1)>"}', '{"x": 6}'];
    await dev.bucket.put("batch/in/half/it's März.jsonl", lines.join('\n'));
    await link('Batch jobs').click();
    await page.locator('.jobs .succeeded > a').press('Enter');
    const [job] = (await dev.call('/v1/jobs')).json.jobs;
    expect(await page.locator('.id').textContent()).toBe(job.id);

    const stored = async (key) => (await dev.bucket.get(key)).Body.transformToString();
    const { record, error } = JSON.parse(await stored(job.errors));
    expect(error).toContain('<img src=x');
    await page.locator('.failures').waitFor();
    const cells = await page.locator('.failures td').allTextContents();
    expect([cells[0], cells.at(-1)]).toEqual([String(record), error]);
    await screenshot(page, 'job');

    const [download] = await Promise.all([
      page.waitForEvent('download'),
      press("Download it's März.jsonl.out"),
    ]);
    expect(download.suggestedFilename()).toBe("it's März.jsonl.out");
    expect(readFileSync(await download.path(), 'utf8')).toBe(await stored(job.results));
  });

  test('keeps the list, the open job and the selected text while offline, and then recovers', async () => {
    const id = await page.locator('.id').textContent();
    await page.locator('.id').click();
    const failed = page.waitForEvent('requestfailed', (request) => request.url().endsWith('/v1/jobs'));
    await page.context().setOffline(true);
    await Promise.all([failed, sees('This page keeps trying')]);
    await screenshot(page, 'offline');
    await dev.bucket.put('batch/in/half/later.jsonl', '{"x": 2}');
    await page.context().setOffline(false);
    await sees('later.jsonl');
    await page.getByText('This page keeps trying').waitFor({ state: 'detached' });
    expect(await page.evaluate(() => String(getSelection()))).toBe(id);
    await page.reload();
    expect(await page.locator('.id').textContent()).toBe(id);
  });

  test("names the file of each failed row of a folder's job", async () => {
    const data = scratchFolder();
    writeFileSync(join(data, 'good.jsonl'), '{"x": 2}\n');
    writeFileSync(join(data, 'mixed.jsonl'), '{"x": 2}\n{"x": true, "id": 9007199254740993}\n{"x": []}\n');
    await tensorlane(['batch', '--model-name', 'half', '--data', data, '--wait', '-o', scratchFolder()], {
      env: dev.env,
    });
    const [job] = (await dev.call('/v1/jobs')).json.jobs;
    await page.goto(`${dev.url}/docs#jobs/${job.id}`);
    await sees('mixed.jsonl', page.locator('.failures'));
    await page.locator('.files').waitFor();
    expect(await page.locator('.files bdi').allTextContents()).toEqual([
      'good.jsonl.out',
      'mixed.jsonl.errors.jsonl',
      'mixed.jsonl.out',
    ]);
    await screenshot(page, 'folder-job');
    const outside = await dev.call(`/v1/jobs/${job.id}/link?file=../later.jsonl.out`);
    expect(outside.status).toBe(404);
  });

  test('marks a model whose new version is corrupt, gives the reason, and still calls the old one', async () => {
    await pick('half');
    await dev.bucket.put('models/half/2/saved_model.pb', '<b>not a model</b>');
    await sees('warning', link('half'));
    await sees(/^Version 2 failed to load: /);
    await run('{"instances": [8]}');
    await answers([6]);
    await screenshot(page, 'corrupt-version');
    await select('Version').selectOption('2');
    await sees('This version cannot be called');
    await screenshot(page, 'corrupt-version-chosen');
  });

  test('ends a waiting call with the reason, once a model that loaded before turns out broken', async () => {
    expect(problems).toEqual([]);
    await page.close();
    await dev.bucket.put('models/shares/1/saved_model.pb', 'broken');
    await dev.bucket.delete('models/half/2/saved_model.pb');
    await dev.bucket.delete('models/half/1/variables/variables.index');
    await dev.stop();
    dev = await startDev(['--asleep', '--no-cpu-lane'], { dataDir: dev.dataDir });
    ({ page, problems } = await openPage(`${dev.url}/docs#models/shares`));
    await press('Run');
    await sees('Starting a worker', result());
    await screenshot(page, 'waking');
    await sees('This model cannot be called');
    expect(await page.getByRole('alert').textContent()).toMatch(/^Version 1 failed to load: /);
    await sees('broken', link('shares'));
    await sees('broken', link('half'));
    await screenshot(page, 'broken');
    expect((await dev.call('/docs/models/shares')).json.error).toContain('failed to load');
    await eventually(async () => (await dev.bucket.head(modelDocsKey('shares'))) === undefined);
  });

  test('carries on by itself once that model is mended', async () => {
    await dev.upload(ours('shares'), 'models/shares');
    await run('{"instances": [[1, 1, 2]]}');
    await answers([[0.25, 0.25, 0.5]]);
    expect(await link('shares').textContent()).toBe('shares');
    expect(problems).toEqual([]);
  });

  test('offers to check again a model that was broken when the last worker stopped', async () => {
    await page.close();
    await dev.stop();
    dev = await startDev(['--asleep', '--no-cpu-lane', '--models', repository], { dataDir: dev.dataDir });
    ({ page, problems } = await openPage(`${dev.url}/docs#models/half`));
    await sees('No worker is up now');
    await screenshot(page, 'broken-asleep');
    await press('Check again');
    await run('{"instances": [4]}');
    await answers([4]);
  });
});
