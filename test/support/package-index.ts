/** A Python package index on loopback, whose packages a test makes. */
import { execFileSync } from 'node:child_process';
import { createHash } from 'node:crypto';
import { once } from 'node:events';
import { mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { basename, join } from 'node:path';
import { afterAll } from '@jest/globals';
import { scratchFolder } from './tensorlane.ts';

const servers = [];
afterAll(() => {
  for (const server of servers) server.close().closeAllConnections();
});

/** Writes a wheel of one module, which has `VERSION` and then `code`, and gives its path. */
export function makeWheel(
  name,
  version,
  { requires = [], tag = 'py3-none-any', code = '', into = scratchFolder() } = {},
) {
  const source = scratchFolder();
  const info = `${name}-${version}.dist-info`;
  const files = {
    [`${name}.py`]: `VERSION = "${version}"\n${code}`,
    [`${info}/METADATA`]: `Metadata-Version: 2.1\nName: ${name}\nVersion: ${version}\n${requires.map((each) => `Requires-Dist: ${each}\n`).join('')}`,
    [`${info}/WHEEL`]: `Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: ${tag}\n`,
  };
  const record = [...Object.keys(files), `${info}/RECORD`].map((path) => `${path},,\n`).join('');
  mkdirSync(join(source, info));
  for (const [path, text] of Object.entries({ ...files, [`${info}/RECORD`]: record })) {
    writeFileSync(join(source, path), text);
  }
  const wheel = join(into, `${name}-${version}-${tag}.whl`);
  execFileSync('python3', ['-m', 'zipfile', '-c', wheel, `${name}.py`, info], { cwd: source });
  return wheel;
}

/**
 * - `add(name, version, options)` publishes a wheel, over any of that name, and `files` holds each file's bytes.
 * - `requests` lists the paths asked for so far.
 * - `intercept(fn)` awaits `fn(path)` before each answer, until `intercept()`.
 */
export async function startPackageIndex() {
  const files = new Map();
  const requests = [];
  let interceptor;
  const server = createServer(async ({ url }, response) => {
    requests.push(url);
    await interceptor?.(url);
    const [, folder, name] = url.split('/');
    const links = [...files]
      .filter(([file]) => file.startsWith(`${name}-`))
      .map(
        ([file, bytes]) =>
          `<a href="/files/${file}#sha256=${createHash('sha256').update(bytes).digest('hex')}">${file}</a>`,
      );
    const body = folder === 'files' ? files.get(name) : links.join('\n');
    response
      .writeHead(body ? 200 : 404, { 'content-type': 'text/html', 'cache-control': 'no-store' })
      .end(body);
  });
  servers.push(server);
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const origin = `http://127.0.0.1:${server.address().port}`;
  return {
    origin,
    url: `${origin}/simple`,
    files,
    requests,
    add(name, version, options?) {
      const wheel = makeWheel(name, version, options);
      files.set(basename(wheel), readFileSync(wheel));
    },
    intercept(fn?) {
      interceptor = fn;
    },
  };
}
