import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, expect, test } from '@jest/globals';
import { describeInChromium, openPage } from '../../../support/chromium.ts';
import { configuredModels } from '../../../support/configured-models.ts';
import { startDev } from '../../../support/dev.ts';
import { startMock } from '../../../support/gateway.ts';
import { fixtures } from '../../../support/python.ts';

const TOKEN = 'let-me-in';
const HOSTILE_FILE = '<img src=x onerror=alert(1)>.jsonl';

describeInChromium('the playground behind a gateway that wants a token', () => {
  const repository = configuredModels({
    colors: [join(fixtures('processing'), 'models/colors'), 'image:\nclasses: { names: [red, green, blue] }'],
  });
  let dev;
  let page;
  let problems;
  /** What answers a path in place of the deployment. */
  const staged = new Map();

  /** As API Gateway does: it has a stage in its paths, and lets only the page itself through with no token. */
  async function apiGateway({ method, url, headers, body }, response) {
    const path = url.replace(/^\/prod(?=\/)/, '');
    const allowed = path !== url && (path === '/docs' || headers.authorization === `Bearer ${TOKEN}`);
    const forwarded = {
      method,
      headers: { 'content-type': headers['content-type'] ?? '' },
      body: body.length > 0 ? body : undefined,
    };
    const reply = allowed
      ? (staged.get(path)?.() ?? (await fetch(dev.url + path, forwarded)))
      : Response.json({ message: 'Unauthorized' }, { status: 401 });
    const kept = [...reply.headers].filter(
      ([name]) => !/^(content-(length|encoding)|transfer-encoding)$/.test(name),
    );
    response.writeHead(reply.status, kept.flat()).end(Buffer.from(await reply.arrayBuffer()));
  }

  beforeAll(async () => {
    dev = await startDev(['--models', repository]);
    ({ page, problems } = await openPage(`${(await startMock(apiGateway)).url}/prod/docs`));
  });

  async function signIn(token) {
    await page.getByLabel('Token').fill(token);
    await page.getByRole('button', { name: 'Continue' }).click();
  }
  const choose = (name) =>
    page.getByLabel('Image', { exact: true }).setInputFiles(join(fixtures('processing'), 'pictures', name));
  const best = (name) => page.locator('.bars li:first-child', { hasText: name }).waitFor();

  test('asks for the token, and again if it is wrong', async () => {
    await signIn('wrong');
    expect(await page.getByRole('alert').textContent()).toBe('That token was refused: Unauthorized');
  });

  test('calls a model with the token, which stays out of the code it shows', async () => {
    await signIn(TOKEN);
    await choose('green.png');
    await best('green');
    const code = await page.locator('.code').textContent();
    expect(code).toMatch(/\/prod\/v1\/models\/colors:predict.*Bearer \$TENSORLANE_TOKEN/s);
    expect(code).not.toContain(TOKEN);
  });

  test('waits out a sleeping fleet, and says why', async () => {
    const asleep = () =>
      Response.json({ error: 'A worker is starting.' }, { status: 503, headers: { 'retry-after': '0.05' } });
    staged.set('/v1/models/colors:predict', asleep);
    await choose('blue.png');
    expect(await page.locator('.result .blank:has(.spinner)').textContent()).toContain(
      'A worker is starting.',
    );
    staged.clear();
    await best('blue');
  });

  test('downloads the OpenAPI document with the token', async () => {
    const [download] = await Promise.all([
      page.waitForEvent('download'),
      page.getByRole('link', { name: 'OpenAPI' }).click(),
    ]);
    const { paths } = JSON.parse(readFileSync(await download.path()));
    expect(Object.keys(paths)).toEqual(expect.arrayContaining(['/v1/models/colors:predict', '/v1/jobs']));
  });

  test('lists a job as it arrives, with a hostile name as text', async () => {
    await page.getByRole('link', { name: 'Batch jobs' }).click();
    await page.getByText('No batch jobs yet').waitFor();
    const b64 = readFileSync(join(fixtures('processing'), 'pictures/red.png'), 'base64');
    await dev.bucket.put(
      `batch/in/colors/${HOSTILE_FILE}`,
      [{ b64 }, { b64 }, 'no'].map((image) => JSON.stringify({ image })).join('\n'),
    );
    const row = page.locator('.jobs .succeeded');
    expect(await row.locator('strong').textContent()).toBe(HOSTILE_FILE);
    expect(await row.textContent()).toContain('2 scored, 1 failed');
  });

  test("shows a running job's progress, and names a job that it cannot read", async () => {
    const [job] = (await dev.call('/v1/jobs')).json.jobs;
    const running = { ...job, state: 'running', counts: undefined, progress: { shards: 8, shardsDone: 2 } };
    const unreadable = [{ id: 'later', reason: 'It is in format 2.' }];
    staged.set('/v1/jobs', () => Response.json({ jobs: [running], unreadable }));
    const row = page.locator('.jobs .running');
    expect(await row.textContent()).toContain('2 of 8 shards');
    expect(await row.getByRole('meter').getAttribute('aria-valuenow')).toBe('25');
    expect(await page.getByRole('status').textContent()).toBe('Job later is not listed. It is in format 2.');
  });

  test('forgets the token on signing out', async () => {
    await page.getByRole('link', { name: 'Sign out' }).click();
    await page.getByLabel('Token').waitFor();
    expect(await page.evaluate(() => sessionStorage.length + localStorage.length)).toBe(0);
    expect(problems).toEqual([]);
  });
});
