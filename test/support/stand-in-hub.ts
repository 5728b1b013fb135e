/** A Hugging Face Hub on loopback. It answers as the real one does: pages of files, redirects to a second host, ranges and error codes. */
import { createHash } from 'node:crypto';
import { once } from 'node:events';
import { createServer } from 'node:http';
import { afterAll } from '@jest/globals';

const PAGE_FILES = 3;
const IN_LFS = /\.(safetensors|bin|gguf|onnx|onnx_data|h5)$/;

const servers = [];
afterAll(() => {
  for (const server of servers) server.close().closeAllConnections();
});

const hashOf = (algorithm, ...parts) => createHash(algorithm).update(Buffer.concat(parts)).digest('hex');

async function listen(handler) {
  const server = createServer(handler).listen(0, '127.0.0.1');
  servers.push(server);
  await once(server, 'listening');
  return `http://127.0.0.1:${server.address().port}`;
}

/**
 * `requests` has each request's `path`, `range` and `authorization`, with `storage` true for those to the second host.
 * Set `failWith` to a status for every request, and `deliver(bytes, response, range)` to take over the sending of files.
 */
export async function startStandInHub() {
  const repositories = new Map();
  const blobs = new Map();
  const hub = { requests: [], failWith: undefined, deliver: undefined };
  const note = ({ url, headers: { range, authorization } }, storage) =>
    hub.requests.push({ path: decodeURIComponent(url), range, authorization, storage });

  function send(bytes, { headers: { range } }, response) {
    const start = Number(/^bytes=(\d+)-/.exec(range ?? '')?.[1] ?? 0);
    if (hub.deliver?.(bytes, response, start)) return;
    response.writeHead(range ? 206 : 200).end(bytes.subarray(start));
  }

  const storageUrl = await listen((request, response) => {
    note(request, true);
    send(blobs.get(request.url.split('/')[1]), request, response);
  });

  hub.url = await listen((request, response) => {
    note(request, false);
    const url = new URL(request.url, hub.url);
    const refuse = (status, code) => response.writeHead(status, code && { 'x-error-code': code }).end();
    const json = (value, headers = {}) => response.writeHead(200, headers).end(JSON.stringify(value));
    if (hub.failWith) return refuse(hub.failWith);

    const [, name, route, revision, path] =
      /^(?:\/api\/models)?\/([^/]+\/[^/]+)\/(revision|tree|resolve)\/([^/]+)\/?(.*)$/.exec(url.pathname);
    const repository = repositories.get(name);
    const isAllowed = !repository?.token || request.headers.authorization === `Bearer ${repository.token}`;
    if (!repository || (!isAllowed && !repository.gated)) return refuse(401);
    const sha = repository.refs[decodeURIComponent(revision)] ?? revision;
    const files = repository.commits[sha];
    if (files === undefined) return refuse(404, 'RevisionNotFound');
    if (route === 'revision') return json({ id: name, sha });

    if (route === 'tree') {
      const entries = Object.entries(files).map(([path, bytes]) => {
        const oid = hashOf('sha1', Buffer.from(`blob ${bytes.length}\0`), bytes);
        const lfs = { oid: isAllowed ? hashOf('sha256', bytes) : '*'.repeat(64), size: bytes.length };
        return {
          type: 'file',
          path,
          size: bytes.listedSize ?? bytes.length,
          oid,
          lfs: IN_LFS.test(path) ? lfs : undefined,
        };
      });
      const from = Number(url.searchParams.get('cursor'));
      url.searchParams.set('cursor', String(from + PAGE_FILES));
      const next = from + PAGE_FILES < entries.length ? { link: `<${url}>; rel="next"` } : {};
      return json(entries.slice(from, from + PAGE_FILES), next);
    }
    if (!isAllowed) return refuse(401, 'GatedRepo');
    const bytes = files[decodeURIComponent(path)];
    if (!IN_LFS.test(path)) return send(bytes, request, response);
    blobs.set(hashOf('sha256', bytes), bytes);
    response.writeHead(302, { location: `${storageUrl}/${hashOf('sha256', bytes)}/${path}` }).end();
  });

  /**
   * Adds a commit, and gives its hash. A file is text, a JSON value, or bytes, which may have another `listedSize`. With a
   * `token`, the repository is private or `gated`.
   */
  hub.commit = (name, files, { branch = 'main', token, gated } = {}) => {
    const repository = repositories.get(name) ?? { refs: {}, commits: {}, token, gated };
    repositories.set(name, repository);
    const bytesOf = (content) =>
      Buffer.isBuffer(content)
        ? content
        : Buffer.from(typeof content === 'string' ? content : JSON.stringify(content));
    const sha = hashOf('sha1', Buffer.from(`${name} ${Object.keys(repository.commits).length}`));
    repository.commits[sha] = Object.fromEntries(
      Object.entries(files).map(([path, each]) => [path, bytesOf(each)]),
    );
    repository.refs[branch] = sha;
    return sha;
  };
  return hub;
}
