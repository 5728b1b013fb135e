import { invalid, quote } from '../errors.ts';

/** A name, label or version as a request's path spells it. */
export function decodeSegment(segment: string): string {
  try {
    return segment.includes('%') ? decodeURIComponent(segment) : segment;
  } catch {
    throw invalid(`${quote(segment)} in the path is not percent-encoded UTF-8.`);
  }
}
