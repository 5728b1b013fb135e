import { execFile } from 'node:child_process';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { transformSync } from '@swc/core';
import { pythonProgram } from './python.ts';

const python = pythonProgram('openapi');

const PROGRAMS = {
  curl: (code) => ['bash', ['-c', code]],
  Python: (code) => [python, ['-c', code]],
  TypeScript: (code, cwd) => {
    const options = { jsc: { parser: { syntax: 'typescript' }, target: 'es2023' } };
    writeFileSync(join(cwd, 'call.mjs'), transformSync(code, options).code);
    return [process.execPath, ['call.mjs']];
  },
};

/** Runs code in one of the playground's languages, and gives what it printed. */
export async function runCode(language, code, cwd, env = {}) {
  const options = { cwd, env: { ...process.env, ...env } };
  return (await promisify(execFile)(...PROGRAMS[language](code, cwd), options)).stdout;
}

/** The code that the page shows now, by language. */
export async function shownCode(page) {
  const shown = {};
  for (const language of Object.keys(PROGRAMS)) {
    await page.getByRole('button', { name: language, exact: true }).click();
    shown[language] = await page.locator('.code').textContent();
  }
  return shown;
}

/** Runs the code that the page shows in each language, and gives what each printed. */
export async function runShownCode(page, cwd, env) {
  const printed = [];
  for (const [language, code] of Object.entries(await shownCode(page)))
    printed.push(await runCode(language, code, cwd, env));
  return printed;
}

/** With `SCREENSHOTS` naming a folder, saves the page there in both color schemes and in a narrow window. */
export async function screenshot(page, name) {
  if (!process.env.SCREENSHOTS) return;
  const size = page.viewportSize();
  const save = (kind) =>
    page.screenshot({ path: join(process.env.SCREENSHOTS, `${name}-${kind}.png`), animations: 'disabled' });
  await save('light');
  await page.emulateMedia({ colorScheme: 'dark' });
  await save('dark');
  await page.emulateMedia({ colorScheme: 'light' });
  await page.setViewportSize({ width: 380, height: 1000 });
  await save('narrow');
  await page.setViewportSize(size);
}
