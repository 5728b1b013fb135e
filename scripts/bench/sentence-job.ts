/** A job of sentences in `tensorlane dev`, against `SentenceTransformer.encode`. Usage: sentence-job.ts [COUNT] */
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { setTimeout as sleep } from 'node:timers/promises';
import { startPrivateWorker } from '../../cli/bench/private-worker.ts';
import { keepForChart } from './bar-chart.ts';
import { withDeployment } from './batch/deployment.ts';
import { matches } from './exchanges.ts';
import { printTable, printTargets, progress } from './report.ts';
import { type Encoding, encodeWithLibrary, MINILM, SENTENCE_COUNT, sentences } from './sentences.ts';

const SAMPLE_MS = 1000;

const count = Number(process.argv[2] ?? SENTENCE_COUNT);
const title = `A job of ${count.toLocaleString('en')} sentences`;
const model = `hf://${MINILM}`;
// The first start exports the model.
await (await startPrivateWorker([model])).stop();

const library = await encodeWithLibrary(count);
const job = await runJob(sentences(count));
const wrong = library.embeddings.findIndex((expected, at) => !matches(job.embeddings[at] ?? [], expected));
if (wrong >= 0 || job.embeddings.length !== count)
  throw new Error(
    `The job gave ${job.embeddings.length} results, and the first wrong one is number ${wrong}.`,
  );

const runs = [
  { name: 'Tensorlane', isPeer: false, ...job },
  { name: 'sentence-transformers', isPeer: true, ...library },
];
printTable(
  title,
  ['', 'Seconds', 'Sentences/s', 'Seconds to start', 'Peak MB'],
  runs.map((run) => [run.name, run.seconds, count / run.seconds, run.startSeconds, run.peakBytes / 1e6]),
);
printTargets('Against SentenceTransformer.encode', [
  [`${title}: throughput`, library.seconds / job.seconds, 'at least', 1.2],
  [`${title}: start`, job.startSeconds / library.startSeconds, 'at most', 1],
  [`${title}: peak memory`, job.peakBytes / library.peakBytes, 'at most', 1],
]);
if (count === SENTENCE_COUNT) {
  const bars = runs.map(({ name, isPeer, seconds }) => ({ name, isPeer, perSecond: count / seconds }));
  keepForChart(title, 'sentences', bars);
}

/** The time runs from the end of the upload until the results are in the bucket. */
async function runJob(texts: readonly string[]): Promise<Encoding<number[]>> {
  progress(`Tensorlane: a job of ${count} sentences`);
  const folder = mkdtempSync(join(tmpdir(), 'tensorlane-bench-'));
  const file = join(folder, 'sentences.jsonl');
  writeFileSync(file, texts.map((text) => `${JSON.stringify({ text })}\n`).join(''));
  const before = performance.now();
  return withDeployment(model, async (dev) => {
    const startSeconds = (performance.now() - before) / 1000;
    let peakBytes = 0;
    const { record, start, end } = await dev.run(file, async () => {
      await sleep(SAMPLE_MS);
      peakBytes = Math.max(peakBytes, dev.workerBytes());
    });
    const embeddings: number[][] = [];
    for await (const line of createInterface(await dev.results(record)))
      embeddings.push(JSON.parse(line).prediction);
    return { embeddings, startSeconds, seconds: (end - start) / 1000, peakBytes };
  }).finally(() => rmSync(folder, { recursive: true }));
}
