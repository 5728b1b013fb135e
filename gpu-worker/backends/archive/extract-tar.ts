import { createReadStream } from 'node:fs';
import { copyFile, mkdir, writeFile } from 'node:fs/promises';
import { basename, dirname, join, posix } from 'node:path';
import { PassThrough } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import { createGunzip } from 'node:zlib';
import { extract, type Header } from 'tar-stream';
import { invalid, messageOf, quote, TensorlaneError } from '../../../contracts/errors.ts';
import { archiveBudget, readStart, refuseFullDisk } from '../model-files.ts';

const GZIP_START = '\x1f\x8b';

/**
 * Unpacks a tar file, gzipped or not, into `folder`. `place` gives each entry's path there, or leaves it out.
 * No link is ever created, so nothing can be written or later read outside `folder`.
 */
export async function extractTar(
  file: string,
  folder: string,
  place: (path: string) => string | undefined,
  limits?: { entries: number; bytes: number },
): Promise<void> {
  const archive = quote(basename(file));
  const entries = extract();
  const reading = pipeline(
    createReadStream(file),
    (await readStart(file, 2)) === GZIP_START ? createGunzip() : new PassThrough(),
    entries,
  );
  // A failure to read also fails the loop below, which reports it.
  reading.catch(() => {});

  /** Links become copies, made last because a link may come before its target. */
  const links: { readonly name: string; readonly from: string | undefined; readonly to: string }[] = [];
  const sizes = new Map<string | undefined, number>();
  const spend = archiveBudget(file, 'Unpack it, and serve the folder.', limits);

  try {
    for await (const entry of entries) {
      const { name, type, size = 0 } = entry.header;
      spend(size);
      const to = place(confined(name, archive));
      if (to !== undefined && (type === 'file' || type === 'contiguous-file')) {
        sizes.set(to, size);
        await mkdir(dirname(join(folder, to)), { recursive: true });
        // Not `pipeline`, which waits for ever on an entry that failed while its folder was being made.
        await writeFile(join(folder, to), entry as AsyncIterable<Uint8Array>);
        continue;
      }
      if (to !== undefined && (type === 'link' || type === 'symlink')) {
        links.push({ name, from: place(confined(linkTarget(entry.header), archive)), to });
      }
      entry.resume();
    }
    await reading;
    for (const { name, from, to } of links) {
      const size = sizes.get(from);
      if (from === undefined || size === undefined) {
        throw invalid(
          `${archive} has a link, ${quote(name)}, to something that is not a file inside it. Pack it again with "tar --dereference".`,
        );
      }
      spend(size);
      await mkdir(dirname(join(folder, to)), { recursive: true });
      await copyFile(join(folder, from), join(folder, to));
    }
  } catch (cause) {
    if (cause instanceof TensorlaneError) throw cause;
    refuseFullDisk(file, cause);
    const { code } = cause as NodeJS.ErrnoException;
    const reason = code?.startsWith('E') ? 'cannot be unpacked' : 'is cut short, damaged or not a tar file';
    throw new TensorlaneError('invalid', `${archive} ${reason}: ${messageOf(cause)}`, { cause });
  }
}

function linkTarget({ name, type, linkname }: Header): string {
  const target = linkname ?? '';
  return type === 'link' || posix.isAbsolute(target) ? target : posix.join(posix.dirname(name), target);
}

function confined(name: string, archive: string): string {
  const path = posix.normalize(name);
  if (!posix.isAbsolute(path) && path.split('/')[0] !== '..') return path;
  throw invalid(
    `${archive} refers to ${quote(name)}, which is outside it. Pack it again from inside the model's folder, with "tar --dereference".`,
  );
}
