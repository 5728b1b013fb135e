/** Calls the Hugging Face Hub through its own client, and says what each refusal means. */
import { readFile } from 'node:fs/promises';
import { homedir } from 'node:os';
import { basename, join } from 'node:path';
import { downloadFile, HUB_URL, listFiles, modelInfo } from '@huggingface/hub';
import { messageOf, quote, TensorlaneError } from '../../contracts/errors.ts';
import { isInnerPath } from '../../contracts/hub-reference.ts';
import { MODEL_LIMITS } from '../../contracts/limits.ts';
import type { RepositoryFile } from './choose-files.ts';

export interface HubFile extends RepositoryFile {
  /** The SHA-256 of a file in Git LFS, or else Git's own SHA-1. */
  readonly hash: string;
}

export const COMMIT = /^[\da-f]{40}$/;
const HASH = /^([\da-f]{40}|[\da-f]{64})$/;

/** The Hub serves a larger file only by its Xet protocol. */
const MAX_HTTP_BYTES = 50e9;

/** One repository on the Hub. A failure of kind `unavailable` is the network's or the Hub's, and may pass. */
export class HubClient {
  private readonly hubUrl = (process.env.HF_ENDPOINT || HUB_URL).replace(/\/+$/, '');
  private readonly repository: string;
  private readonly token: string | undefined;

  static async open(repository: string): Promise<HubClient> {
    return new HubClient(repository, await readToken());
  }

  private constructor(repository: string, token: string | undefined) {
    if (!/^https?:\/\/[^/]/.test(this.hubUrl)) {
      const message = `HF_ENDPOINT is ${quote(this.hubUrl)}, but must begin with https:// or http://.`;
      throw new TensorlaneError('invalid', message);
    }
    this.repository = repository;
    this.token = token;
  }

  async commitOf(revision: string): Promise<string> {
    const { repository: name, hubUrl, fetch } = this;
    const { sha } = await modelInfo({ name, revision, additionalFields: ['sha'], hubUrl, fetch }).catch(
      (cause) => Promise.reject(this.unreachable(cause)),
    );
    if (COMMIT.test(sha)) return sha;
    throw this.malformed(`gave no commit for ${quote(revision)}`);
  }

  async filesAt(commit: string): Promise<HubFile[]> {
    const { repository: name, hubUrl, fetch } = this;
    const files: HubFile[] = [];
    const entries = listFiles({
      repo: { type: 'model', name },
      revision: commit,
      recursive: true,
      hubUrl,
      fetch,
    });
    try {
      for await (const { type, path, size, oid = '', lfs } of entries) {
        if (type !== 'file') continue;
        const hash = lfs?.oid ?? oid;
        // Anyone may list a gated repository, but sees stars for its hashes.
        if (hash.startsWith('*')) throw this.gated();
        if (!isInnerPath(path) || !HASH.test(hash) || !Number.isSafeInteger(size) || size < 0) {
          throw this.malformed(`lists ${quote(path, 200)}, whose name, size or hash no file can have`);
        }
        if (files.push({ path, sizeBytes: size, hash }) > MODEL_LIMITS.locationFiles) {
          throw this.malformed(`lists over ${MODEL_LIMITS.locationFiles} files`);
        }
      }
    } catch (cause) {
      throw this.unreachable(cause);
    }
    return files;
  }

  /** A file's bytes, from `offset` to its end. */
  async *read(commit: string, { path, sizeBytes, hash }: HubFile, offset: number): AsyncIterable<Uint8Array> {
    const { repository: name, hubUrl } = this;
    const url = `${hubUrl}/${name}/resolve/${commit}/${path.split('/').map(encodeURIComponent).join('/')}`;
    // The client's streams keep only the text of a failure.
    let refusal: unknown;
    const fetch: typeof globalThis.fetch = (...request) =>
      this.fetch(...request).catch((error) => {
        refusal = error;
        throw error;
      });
    try {
      const downloadInfo = sizeBytes > MAX_HTTP_BYTES ? undefined : { url, size: sizeBytes, etag: hash };
      const repo = { type: 'model', name } as const;
      const blob = await downloadFile({ repo, path, revision: commit, downloadInfo, hubUrl, fetch });
      if (blob === null) throw this.malformed(`lists ${quote(path, 200)}, and does not have it`);
      yield* blob.slice(offset).stream();
    } catch (cause) {
      throw this.unreachable(refusal ?? cause);
    }
  }

  /** The token goes to the Hub alone. It is added here because the client refuses the tokens of mirrors. */
  private readonly fetch: typeof globalThis.fetch = async (url, init) => {
    const request = new Request(url, init);
    if (this.token !== undefined && new URL(request.url).origin === new URL(this.hubUrl).origin) {
      request.headers.set('authorization', `Bearer ${this.token}`);
    }
    const response = await globalThis.fetch(request);
    if (response.ok) return response;
    await response.body?.cancel();
    throw this.refused(response);
  };

  private refused({ status, headers, url }: Response): TensorlaneError {
    const { repository, hubUrl } = this;
    const code = headers.get('x-error-code');
    if (code === 'GatedRepo') return this.gated();
    if (code === 'RevisionNotFound') {
      const revision = decodeURIComponent(basename(new URL(url).pathname));
      const message = `${repository} has no branch, tag or commit ${quote(revision)}. See ${hubUrl}/${repository}.`;
      return new TensorlaneError('not-found', message);
    }
    const reason = headers.get('x-error-message');
    const answer = `It answered ${status}${reason ? `: ${quote(reason, 200)}` : ''}.`;
    if (status >= 500 || status === 429 || status === 408) {
      return new TensorlaneError('unavailable', `${hubUrl} cannot serve ${repository} now. ${answer}`);
    }
    // The Hub does not say whether a repository is private or missing.
    const remedy = `Check the spelling of its name and revision. If it is private, ${this.tokenAdvice()}`;
    const message = `${hubUrl} has no model ${quote(repository, 200)} that you may read. ${answer} ${remedy}`;
    return new TensorlaneError('not-found', message);
  }

  private gated(): TensorlaneError {
    const { repository, hubUrl } = this;
    const remedy = `Accept its terms at ${hubUrl}/${repository}, and ${this.tokenAdvice()}`;
    return new TensorlaneError('forbidden', `${repository} is gated. ${remedy}`);
  }

  private tokenAdvice(): string {
    return this.token === undefined
      ? 'set HF_TOKEN or run "hf auth login".'
      : 'check that your token is valid, and may read it.';
  }

  private malformed(problem: string): TensorlaneError {
    return new TensorlaneError('precondition', `For ${this.repository}, ${this.hubUrl} ${problem}.`);
  }

  private unreachable(cause: unknown): TensorlaneError {
    if (cause instanceof TensorlaneError) return cause;
    // `fetch` says only that it failed, and keeps the reason as its cause.
    const inner = (cause as Error | undefined)?.cause as NodeJS.ErrnoException | undefined;
    const reason = inner?.message || inner?.code || messageOf(cause);
    return new TensorlaneError('unavailable', `Cannot read from ${this.hubUrl}: ${reason}.`, { cause });
  }
}

/** The token that the `hf` command would use. */
async function readToken(): Promise<string | undefined> {
  const { HF_TOKEN, HUGGING_FACE_HUB_TOKEN, HF_TOKEN_PATH, HF_HOME, XDG_CACHE_HOME } = process.env;
  const home = HF_HOME || join(XDG_CACHE_HOME || join(homedir(), '.cache'), 'huggingface');
  const saved = (): Promise<string> => readFile(HF_TOKEN_PATH || join(home, 'token'), 'utf8').catch(() => '');
  const token = (HF_TOKEN || HUGGING_FACE_HUB_TOKEN || (await saved())).trim();
  if (/^[!-~]*$/.test(token)) return token || undefined;
  throw new TensorlaneError(
    'invalid',
    'Your Hugging Face token holds a space or an unusual character. Copy it again.',
  );
}
