// In a project of your own, this is 'tensorlane/client'.
import { TensorlaneClient } from '../../../client/index.ts';
import type { MinilmModel } from './minilm.ts';
import { PASSAGES } from './passages.ts';

/** Set by the bundler. */
declare const API_URL: string;

export interface Match {
  readonly passage: string;
  readonly score: number;
}

const client = new TensorlaneClient<MinilmModel>({ url: API_URL, retries: 1 });
let passageVectors: Promise<number[][]> | undefined;

/** Every passage, the nearest in meaning first. The passages are embedded once, with the first search. */
export async function search(query: string, signal: AbortSignal): Promise<Match[]> {
  passageVectors ??= client.predict('minilm', PASSAGES).catch((error: unknown) => {
    passageVectors = undefined;
    throw error;
  });
  const [vectors, [wanted = []]] = await Promise.all([
    passageVectors,
    client.predict('minilm', [query], { signal }),
  ]);
  return PASSAGES.map((passage, at) => ({ passage, score: cosine(wanted, vectors[at] ?? []) })).sort(
    (a, b) => b.score - a.score,
  );
}

/** The server scales each embedding to length 1, so the dot product is enough. */
function cosine(a: readonly number[], b: readonly number[]): number {
  return a.reduce((sum, value, at) => sum + value * (b[at] ?? 0), 0);
}
