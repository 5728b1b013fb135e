/** The types of body that any model reads and writes for SageMaker's callers. */

export type MediaType = 'json' | 'jsonlines' | 'csv' | 'npy';

const MEDIA_TYPES: ReadonlyMap<string, MediaType> = new Map([
  ['application/json', 'json'],
  ['application/jsonlines', 'jsonlines'],
  ['application/jsonl', 'jsonlines'],
  ['application/jsons', 'jsonlines'],
  ['application/x-jsonlines', 'jsonlines'],
  ['application/x-ndjson', 'jsonlines'],
  ['text/csv', 'csv'],
  ['application/x-npy', 'npy'],
]);

export const USUAL_TYPES = 'application/json, application/jsonlines, text/csv or application/x-npy';

/** A `Content-Type`, or one entry of an `Accept`, without its parameters. */
export function bareType(header: string): string {
  return header.replace(/;.*/s, '').trim().toLowerCase();
}

export function mediaTypeOf(header: string): MediaType | undefined {
  return MEDIA_TYPES.get(bareType(header));
}
