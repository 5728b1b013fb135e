/** Reads a request's target: what its first line has between the method and the version. */
import { invalid, quote } from '../errors.ts';

const ORIGIN = /^https?:\/\/[^/?]*\/?/i;

/** A client that takes us for a proxy sends a whole URL, which RFC 9112 allows. */
export function splitTarget(target: string): { path: string; query: string } {
  const url = target.startsWith('/') ? target : target.replace(ORIGIN, '/');
  const mark = url.indexOf('?');
  return mark < 0 ? { path: url, query: '' } : { path: url.slice(0, mark), query: url.slice(mark + 1) };
}

/** A name, label or version as a request's path spells it. */
export function decodeSegment(segment: string): string {
  try {
    return segment.includes('%') ? decodeURIComponent(segment) : segment;
  } catch {
    throw invalid(`${quote(segment)} in the path is not percent-encoded UTF-8.`);
  }
}
