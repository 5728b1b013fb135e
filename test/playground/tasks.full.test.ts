import { copyFileSync, cpSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, expect, test } from '@jest/globals';
import sharp from 'sharp';
import { packagePath } from '../../contracts/installation.ts';
import { describeInChromium, openPage } from '../support/chromium.ts';
import { configuredModels } from '../support/configured-models.ts';
import { hubFolder } from '../support/hub.ts';
import { runCode, screenshot, shownCode } from '../support/playground.ts';
import { fixtures } from '../support/python.ts';
import { eventually, scratchFolder, serve } from '../support/tensorlane.ts';
import { FRAMED, wordTokenizer } from '../support/text-models.ts';
import { torchPython } from '../support/torch-python.ts';

const MARKUP = '<img src=x onerror=alert(1)>';
const SPEECH = packagePath('test/fixtures/speech.ogg');
const ours = fixtures('playground-tasks');
const tokenizer = { 'tokenizer.json': JSON.stringify(wordTokenizer(FRAMED)) };
const repository = configuredModels({
  rank: [join(ours, 'rank'), 'text: {pair: true}\nscore:', tokenizer],
  logits: [join(ours, 'rank'), 'text: {pair: true}', tokenizer],
  tag: [
    join(ours, 'tag'),
    JSON.stringify({ text: {}, entities: { names: ['O', 'B-PER', `B-${MARKUP}`] } }),
    tokenizer,
  ],
  detect: [join(ours, 'detect'), JSON.stringify({ image: {}, boxes: { names: [MARKUP] } })],
});
cpSync(await hubFolder('openai/whisper-tiny'), join(repository, 'whisper/1'), { recursive: true });
const env = { TENSORLANE_PYTHON: await torchPython() };

describeInChromium('the playground', () => {
  let page;
  let problems;
  let server;
  beforeAll(async () => {
    server = await serve([repository], { env });
    ({ page, problems } = await openPage(`${server.url}/docs`, { permissions: ['microphone'] }));
  }, 300_000);

  const press = (name) => page.getByRole('button', { name, exact: true }).click();
  async function pick(name) {
    await page.getByRole('link', { name, exact: true }).click();
    await page.getByRole('heading', { name, exact: true }).waitFor();
  }
  async function textsOf(selector) {
    await page.locator(selector).first().waitFor();
    return page.locator(selector).allTextContents();
  }

  test.each(['rank', 'logits'])('ranks documents for a query, with the model %s', async (name) => {
    await pick(name);
    await page.getByLabel('Query', { exact: true }).fill('b');
    await page.getByLabel('Documents', { exact: true }).fill(`c\n\na a a ${MARKUP}\na c`);
    await press('Run');
    expect(await textsOf('.ranking bdi')).toEqual([`a a a ${MARKUP}`, 'a c', 'c']);
    expect(await textsOf('.ranking .figure')).toEqual(['1.000', '-1.000', '-2.000']);
  });

  test('marks entities where they stand, after characters of two code units', async () => {
    await pick('tag');
    await page.getByLabel('text', { exact: true }).fill(`😀😀 a ${MARKUP} b c`);
    await press('Run');
    expect(await textsOf('.passage mark > span')).toEqual(['a', 'b']);
    expect(await textsOf('.passage mark > small')).toEqual(['PER', MARKUP]);
    expect(await textsOf('.passage')).toEqual([`😀😀 aPER ${MARKUP} b${MARKUP} c`]);
  });

  test('draws boxes on an image that is stored sideways and shown smaller', async () => {
    await pick('detect');
    const create = { width: 1600, height: 800, channels: 3, background: 'teal' };
    const buffer = await sharp({ create }).withMetadata({ orientation: 6 }).jpeg().toBuffer();
    await page
      .getByLabel('Image', { exact: true })
      .setInputFiles({ name: 'a.jpg', mimeType: 'image/jpeg', buffer });
    expect(await textsOf('.box')).toEqual([MARKUP]);
    const [image, box] = await Promise.all(
      ['.boxes img', '.box'].map((each) => page.locator(each).boundingBox()),
    );
    expect(image.height / image.width).toBeCloseTo(2, 2);
    const shares = [
      (box.x - image.x) / image.width,
      (box.y - image.y) / image.height,
      box.width / image.width,
      box.height / image.height,
    ];
    expect(shares).toEqual([1 / 4, 1 / 8, 1 / 2, 1 / 4].map((share) => expect.closeTo(share, 2)));
  });

  test('plays and transcribes a recording', async () => {
    await pick('whisper');
    await page.getByLabel('Audio', { exact: true }).setInputFiles(SPEECH);
    expect(await textsOf('.passage')).toEqual([expect.stringMatching(/my name is John.*the park/)]);
    await eventually(() => page.locator('audio').evaluate((player) => player.duration > 1));
    await screenshot(page, 'speech');

    const cwd = scratchFolder();
    copyFileSync(SPEECH, join(cwd, 'speech.ogg'));
    expect(await runCode('curl', (await shownCode(page)).curl, cwd)).toContain('my name is John');
  });

  test('records from the microphone, and lets go of it', async () => {
    await page.evaluate(() => {
      const { start } = MediaRecorder.prototype;
      MediaRecorder.prototype.start = function (...args) {
        window.microphone = this.stream;
        this.addEventListener('dataavailable', ({ data }) => {
          window.recordedBytes = (window.recordedBytes ?? 0) + data.size;
        });
        start.apply(this, args);
      };
    });
    await press('Record');
    await eventually(() => page.evaluate(() => window.recordedBytes > 2000));
    // Whisper makes up a long text for a beep, so the recording is not sent on.
    await page.route(/:predict/, (route) => route.abort());
    const sent = page.waitForRequest(/:predict/);
    await press('Stop recording');
    expect((await sent).headers()['content-type']).toBe('audio/webm');
    await eventually(() => page.locator('audio').evaluate((player) => player.readyState > 0));
    expect(await page.locator('.preview bdi').textContent()).toBe('recording.webm');
    expect(await page.evaluate(() => window.microphone.active)).toBe(false);
  });

  test('has run no injected script, broken no policy and called no other host', () => {
    expect(problems).toEqual([]);
  });
});
