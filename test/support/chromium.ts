import { existsSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import { afterAll } from '@jest/globals';
import { chromium } from 'playwright-core';
import { describeWith } from './shared.ts';

const onPath = process.env.PATH.split(delimiter).map((folder) => join(folder, 'chromium'));
const executablePath = process.env.CHROMIUM ?? onPath.find(existsSync) ?? '/usr/bin/chromium';

export const describeInChromium = (name, body) => describeWith([executablePath], name, body);

/** The last gives the page a microphone that beeps. */
const FLAGS = ['--disable-gpu', '--disable-quic', '--use-fake-device-for-media-stream'];

let browser;
afterAll(async () => (await browser)?.close());

/** A page in a new profile. `problems` gathers uncaught errors, dialogs, policy violations and other hosts. */
export async function openPage(url, options = {}) {
  browser ??= chromium.launch({ executablePath, args: FLAGS });
  const page = await (await browser).newPage(options);
  page.setDefaultTimeout(60_000);
  const problems = [];
  page.on('pageerror', (error) => problems.push(error.message));
  page.on('dialog', (dialog) => problems.push(`dialog: ${dialog.message()}`) && dialog.dismiss());
  page.on('console', (line) => /Security Policy|Trusted/.test(line.text()) && problems.push(line.text()));
  page.on('request', (request) => {
    const { protocol, hostname } = new URL(request.url());
    if (protocol.startsWith('http') && hostname !== new URL(url).hostname) problems.push(request.url());
  });
  await page.goto(url);
  return { page, problems };
}
