import type { Chunks } from '../byte-source.ts';

/** One file in an archive. */
export interface Member {
  readonly name: string;
  readonly size: number;
  /** Why it cannot be read, though the rest of the archive can. */
  readonly fault?: string;
  /** In a tar archive, this works once, and only until the next member is asked for. */
  read(): Chunks;
}

/** Folders, and what operating systems and Spark leave beside people's files. */
export function isClutter(path: string): boolean {
  const parts = path.split(/[/\\]/);
  if (parts.some((part) => /^\.(?!\.?$)|^__MACOSX$/.test(part))) return true;
  return /^(|_SUCCESS|Thumbs\.db|desktop\.ini)$/i.test(parts.at(-1) as string);
}
