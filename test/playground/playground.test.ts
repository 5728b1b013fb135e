import { copyFileSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, expect, test } from '@jest/globals';
import { describeInChromium, openPage } from '../support/chromium.ts';
import { configuredModels } from '../support/configured-models.ts';
import { runShownCode } from '../support/playground.ts';
import { fixtures } from '../support/python.ts';
import { scratchFolder, serve } from '../support/tensorlane.ts';

const ours = (name) => join(fixtures('processing'), 'models', name);
const picture = (name) => join(fixtures('processing'), 'pictures', name);

const HOSTILE_MODEL = `<img src=x onerror=alert(1)>'"$(touch oops)#?%&`;
const HOSTILE_CLASSES = ['<script>alert(2)</script>', '"><svg onload=alert(3)>', `\u202e${'W'.repeat(300)}`];

describeInChromium('the playground', () => {
  const tokenizer = readFileSync(join(fixtures('trained-tokenizers', 'pretrained'), 'bpe.json'));
  const repository = configuredModels({
    [HOSTILE_MODEL]: [ours('colors'), JSON.stringify({ image: {}, classes: { names: HOSTILE_CLASSES } })],
    segment: [
      ours('segment'),
      JSON.stringify({ image: {}, mask: { names: ['background', ...HOSTILE_CLASSES] } }),
    ],
    embed: [ours('vectors'), 'text:\nembedding:', { 'tokenizer.json': tokenizer }],
    echo64: [join(fixtures('small-models'), 'echo64')],
    broken: [ours('colors'), 'classes: { output: <b>bold</b> }'],
  });
  let page;
  let problems;
  let server;
  beforeAll(async () => {
    server = await serve([repository]);
    ({ page, problems } = await openPage(`${server.url}/docs`));
  });

  const press = (name) => page.getByRole('button', { name, exact: true }).click();
  const result = () => page.getByRole('region', { name: 'Result' });
  async function pick(name) {
    await page.getByRole('link', { name, exact: true }).click();
    await page.getByRole('heading', { name, exact: true }).waitFor();
  }
  async function textsOf(selector) {
    await page.locator(selector).first().waitFor();
    return page.locator(selector).allTextContents();
  }

  test('shows the classes of a dropped picture as bars, with hostile names as text', async () => {
    await pick(HOSTILE_MODEL);
    const dataTransfer = await page.evaluateHandle(
      (bytes) => {
        const transfer = new DataTransfer();
        transfer.items.add(new File([new Uint8Array(bytes)], `a 'b" <i>.jpg`, { type: 'image/jpeg' }));
        return transfer;
      },
      [...readFileSync(picture('orange.jpg'))],
    );
    await page.dispatchEvent('.dropzone', 'drop', { dataTransfer });

    expect(await textsOf('.bars bdi')).toEqual(HOSTILE_CLASSES);
    const lengths = await page
      .locator('.bars .meter')
      .evaluateAll((bars) => bars.map((bar) => bar.firstChild.offsetWidth / bar.offsetWidth));
    expect(lengths).toEqual([230, 120, 20].map((level) => expect.closeTo(level / 255, 1)));
    expect(await result().locator('footer').textContent()).toMatch(/^[\d.]+ ms.*version 1/);
    expect(await page.title()).toBe(`${HOSTILE_MODEL} · Tensorlane`);
  });

  test('shows that call as curl, Python and TypeScript that run', async () => {
    const cwd = scratchFolder();
    copyFileSync(picture('orange.jpg'), join(cwd, `a 'b" <i>.jpg`));
    expect(await runShownCode(page, cwd)).toEqual(Array(3).fill(expect.stringContaining(HOSTILE_CLASSES[0])));
  });

  test('fits a phone, however long the names', async () => {
    await page.setViewportSize({ width: 360, height: 740 });
    expect(await page.evaluate(() => document.documentElement.scrollWidth)).toBe(360);
    await page.setViewportSize({ width: 1280, height: 720 });
  });

  test('lays a mask over the picture, and names the classes in it', async () => {
    await pick('segment');
    await page.getByLabel('Image', { exact: true }).setInputFiles(picture('flag.png'));
    expect(await textsOf('.key bdi')).toEqual([HOSTILE_CLASSES[0], HOSTILE_CLASSES[2]]);
    expect((await textsOf('.key .figure')).map((text) => Math.round(Number.parseFloat(text)))).toEqual([
      50, 25,
    ]);
    const [under, over] = await page
      .locator('.overlay img')
      .evaluateAll((images) =>
        images.map((image) => [
          image.naturalWidth,
          image.naturalHeight,
          image.getBoundingClientRect().toJSON(),
        ]),
      );
    expect(over).toEqual(under);
  });

  test('compares typed texts by their embeddings', async () => {
    await pick('embed');
    await page.getByLabel('text', { exact: true }).fill('orders arrive\n!\norders arrive');
    await page.keyboard.press('Control+Enter');
    expect(await textsOf('.bars bdi')).toEqual(['orders arrive', '!']);
    expect((await textsOf('.bars .figure'))[0]).toBe('1.000');
  });

  test('sends JSON as it was typed, and keeps every digit in the answer and in the code', async () => {
    await pick('echo64');
    await page.getByLabel('Request body').fill('{"instances": [9007199254740993]}');
    await press('Run');
    expect(await textsOf('.result pre')).toEqual([expect.stringContaining('9007199254740993')]);
    expect(await runShownCode(page, scratchFolder())).toEqual(
      Array(3).fill(expect.stringContaining('9007199254740993')),
    );
  });

  test("shows the server's reason for a bad request, and for a model that did not load", async () => {
    await page.getByLabel('Request body').fill('{"instances": [{"<u>y</u>": 1}]}');
    await press('Run');
    expect(await result().getByRole('alert').textContent()).toContain('"<u>y</u>" is not an input');
    await page.getByRole('link', { name: 'broken' }).click();
    expect(await page.locator('main > [role=alert]').textContent()).toContain(
      'classes.output is "<b>bold</b>"',
    );
  });

  test('has run no injected script, broken no policy and called no other host', async () => {
    expect(problems).toEqual([]);
    await expect(page.evaluate(() => document.body.insertAdjacentHTML('beforeend', '<b>'))).rejects.toThrow(
      /TrustedHTML/,
    );
  });
});
