import { execFileSync } from 'node:child_process';
import { once } from 'node:events';
import { mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import http from 'node:http';
import https from 'node:https';
import { connect } from 'node:net';
import { join } from 'node:path';
import { afterAll, expect, test } from '@jest/globals';
import { download, readNetwork } from '../../../../gpu-worker/platform/python/network.ts';
import { scratchFolder } from '../../../support/tensorlane.ts';

const servers = [];
afterAll(() => {
  for (const server of servers) server.close().closeAllConnections();
});

async function listen(server) {
  servers.push(server);
  await once(server.listen(0, '127.0.0.1'), 'listening');
  return server.address().port;
}

test("pip's and conda's files are read, and a variable wins over them", async () => {
  const HOME = scratchFolder();
  mkdirSync(join(HOME, '.pip'));
  writeFileSync(
    join(HOME, '.pip/pip.conf'),
    '[global]\r\n; ours\r\nindex_url = https://a.example/simple\r\nextra-index-url =\r\n  https://b.example\r\n  https://c.example\r\n' +
      'proxy: http://proxy.example:3128\r\n[freeze]\r\nno-index = true\r\n',
  );
  writeFileSync(join(HOME, '.condarc'), 'channel_alias: https://mirror.example/conda/');
  expect(await readNetwork({ HOME })).toMatchObject({
    index: 'https://a.example/simple',
    pipOptions: [
      '--index-url https://a.example/simple',
      '--extra-index-url https://b.example',
      '--extra-index-url https://c.example',
    ],
    proxy: 'http://proxy.example:3128',
    channel: 'https://mirror.example/conda/conda-forge',
  });
  expect((await readNetwork({ HOME, PIP_INDEX_URL: 'https://d.example' })).index).toBe('https://d.example');
});

test("a download goes through the user's proxy, and trusts only the user's authority", async () => {
  const HOME = scratchFolder();
  const [key, cert] = [join(HOME, 'key.pem'), join(HOME, 'cert.pem')];
  const subject = ['-subj', '/CN=index.example', '-addext', 'subjectAltName=DNS:index.example'];
  execFileSync(
    'openssl',
    ['req', '-x509', '-newkey', 'rsa:2048', '-nodes', '-keyout', key, '-out', cert, ...subject],
    {
      stdio: 'pipe',
    },
  );
  const origin = await listen(
    https.createServer({ key: readFileSync(key), cert: readFileSync(cert) }, ({ url, headers }, response) => {
      if (url === '/moved') response.writeHead(302, { location: '/file' }).end();
      else response.end(`${headers.host} ${headers.authorization}`);
    }),
  );
  const tunnels = new Set();
  const proxy = await listen(
    http.createServer().on('connect', ({ url, headers }, socket) => {
      tunnels.add(`${url} ${headers['proxy-authorization']}`);
      const upstream = connect(origin, '127.0.0.1', () => socket.write('HTTP/1.1 200 OK\r\n\r\n'));
      for (const each of [socket, upstream]) each.on('error', () => {});
      socket.pipe(upstream).pipe(socket);
    }),
  );
  const settings = { HOME, PIP_CONFIG_FILE: '/dev/null', HTTPS_PROXY: `http://me:p%40ss@127.0.0.1:${proxy}` };
  const url = new URL('https://user:secret@index.example/moved');

  const { bytes } = await download(url, await readNetwork({ ...settings, PIP_CERT: cert }));
  expect(bytes.toString()).toBe(`index.example Basic ${btoa('user:secret')}`);
  expect([...tunnels]).toEqual([`index.example:443 Basic ${btoa('me:p@ss')}`]);
  await expect(download(url, await readNetwork(settings))).rejects.toThrow(
    /^Cannot download https:\/\/index.example\/moved: self.signed certificate/,
  );
});
