/** Prints the likeliest classes of each image: `npx tsx classify.ts [--url URL] FILE...`. */
import { readFile } from 'node:fs/promises';
import { parseArgs } from 'node:util';
// In a project of your own, this is 'tensorlane/client'.
import { TensorlaneClient } from '../../client/index.ts';
import type { ResnetModel } from './resnet.ts';

const BAR_WIDTH = 20;

const { values, positionals: files } = parseArgs({
  options: { url: { type: 'string', default: 'http://localhost:8501' } },
  allowPositionals: true,
});

async function classify(): Promise<void> {
  if (files.length === 0) throw new Error('Name one or more images, such as photos/cat.png.');
  const client = new TensorlaneClient<ResnetModel>({ url: values.url, token: process.env.TENSORLANE_TOKEN });
  const predictions = await client.predict('resnet', await Promise.all(files.map((file) => readFile(file))));
  for (const [at, { classes, scores }] of predictions.entries()) {
    console.log(files[at]);
    for (const [rank, score] of scores.slice(0, 3).entries()) {
      const bar = '█'.repeat(Math.round(score * BAR_WIDTH)).padEnd(BAR_WIDTH, '·');
      console.log(`  ${bar} ${(score * 100).toFixed(1).padStart(5)}%  ${classes[rank]}`);
    }
  }
}

await classify().catch((error: Error) => {
  console.error(error.message);
  process.exitCode = 1;
});
