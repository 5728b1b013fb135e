import { mkdirSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, expect, test } from '@jest/globals';
import { describeInChromium, openPage } from '../support/chromium.ts';
import { languageModel } from '../support/language-model.ts';
import { runCode, screenshot, shownCode } from '../support/playground.ts';
import { call, eventually, scratchFolder, serve } from '../support/tensorlane.ts';

const CHAT_PATH = '/v1/chat/completions';
const MARKUP = '<img src=x onerror=alert(1)>';
const { gguf } = await languageModel();
const repository = scratchFolder();
mkdirSync(join(repository, 'smol/1'), { recursive: true });
symlinkSync(gguf, join(repository, 'smol/1/model.gguf'));

describeInChromium("the playground's chat", () => {
  let page;
  let problems;
  let server;
  const sent = [];
  /** Fields that each request gets on its way. */
  let added = {};
  beforeAll(async () => {
    server = await serve([repository]);
    ({ page, problems } = await openPage(`${server.url}/docs`));
    await page.route(`**${CHAT_PATH}`, (route) => {
      sent.push(route.request().postDataJSON());
      return route.continue({ postData: { ...sent.at(-1), ...added } });
    });
    await page.getByLabel('Temperature').fill('0');
  }, 300_000);

  const press = (name) => page.getByRole('button', { name, exact: true }).click();
  const reply = () => page.locator('.assistant').last();
  const replyText = () => reply().locator('> p').first().textContent();
  const footer = () => reply().locator('footer').textContent();
  const lastBody = () => eventually(() => sent.at(-1));
  async function say(text, maxTokens) {
    const count = await page.locator('.assistant').count();
    sent.length = 0;
    await page.getByLabel('Max tokens').fill(String(maxTokens));
    await page.getByLabel('Message').fill(text);
    await page.keyboard.press('Enter');
    await page.locator('.assistant').nth(count).waitFor();
  }

  test('shows the answer, and sends the whole conversation with the next message', async () => {
    await page.getByLabel('System prompt').fill('Be brief.');
    await say('What is the capital of France?', 12);
    expect(await footer()).toMatch(/\d+ tokens · [\d.]+ a second · first token in \d+ ms · version 1/);
    const answer = await replyText();
    expect(answer).toContain('Paris');

    await say(MARKUP, 3);
    expect(await footer()).toContain('Cut off at the limit of tokens · 3 tokens');
    expect(await page.locator('.user').last().textContent()).toBe(MARKUP);
    expect((await lastBody()).messages).toEqual([
      { role: 'system', content: 'Be brief.' },
      { role: 'user', content: 'What is the capital of France?' },
      { role: 'assistant', content: answer },
      { role: 'user', content: MARKUP },
    ]);
    await screenshot(page, 'chat');
  });

  test('shows the last request as code', async () => {
    const { curl, Python } = await shownCode(page);
    expect(await runCode('curl', curl, scratchFolder())).toContain('data: [DONE]');
    expect(Python).toContain('from openai import OpenAI');
  });

  test('shows tokens as they come, and Stop ends the request', async () => {
    await press('New chat');
    // With the token that ends an answer forbidden, only Stop can end this one soon.
    added = { logit_bias: { 0: -100, 2: -100 } };
    await say('Tell a long story.', 3000);
    await eventually(async () => (await replyText()).length > 10);
    const ended = page.waitForEvent('requestfailed');
    await press('Stop');
    await ended;
    expect(await footer()).toMatch(/^Stopped/);
    expect((await lastBody()).messages.map(({ role }) => role)).toEqual(['system', 'user']);
    added = {};
  });

  test('shows a refusal, and gives the message back to be changed', async () => {
    await press('New chat');
    const long = 'word '.repeat(9000);
    await say(long, 1);
    const { json } = await call(server.url + CHAT_PATH, await lastBody());
    expect(json.error.code).toBe('context_length_exceeded');
    expect(await reply().getByRole('alert').textContent()).toBe(json.error.message);
    expect(await page.getByLabel('Message').inputValue()).toBe(long);
  });

  test("shows a model's markup and reasoning as text, and says so if its stream breaks off", async () => {
    const chunk = (delta) => `data: ${JSON.stringify({ choices: [{ index: 0, delta }] })}\n\n`;
    const body = chunk({ reasoning_content: MARKUP }) + chunk({ content: MARKUP });
    await page.route(`**${CHAT_PATH}`, (route) => route.fulfill({ contentType: 'text/event-stream', body }));
    await say('Hello', 5);
    expect(await reply().getByRole('alert').textContent()).toContain('broke off');
    expect([await replyText(), await reply().locator('details p').textContent()]).toEqual([MARKUP, MARKUP]);
    expect(problems).toEqual([]);
  });
});
