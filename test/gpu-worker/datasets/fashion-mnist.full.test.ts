import { mkdirSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, expect, test } from '@jest/globals';
import { bestClass, readTestImages } from '../../../scripts/fashion-mnist.ts';
import { fashionPath, readWithPython } from '../../support/datasets.ts';
import { startDev } from '../../support/dev.ts';
import { dropFolder, parseLines } from '../../support/jobs.ts';
import { describeWith, testdata } from '../../support/shared.ts';
import { scratchFolder } from '../../support/tensorlane.ts';

const OUTPUT = 'Softmax/Softmax:0';

describeWith(
  [testdata(), fashionPath('')],
  'in the drop folder, the Fashion-MNIST test images get 8,808 right',
  () => {
    const folder = scratchFolder();
    let labels: number[];
    let dev: Awaited<ReturnType<typeof startDev>>;

    beforeAll(async () => {
      labels = readTestImages().map(({ label }) => label);
      dev = await startDev();
      await dev.bucket.put('models/pictures/model.yaml', 'image: { range: [0, 1] }\n');
      for (const name of ['mnist', 'pictures'])
        await dev.upload(testdata('fashion-mnist-model'), `models/${name}`);
    });

    /** Drops a file, and gives the path of a copy of its results. */
    async function run(name, model = 'mnist') {
      const job = await dropFolder(dev.bucket).run(`${model}/${name}`, readFileSync(fashionPath(name)));
      expect(job).toMatchObject({ state: 'succeeded', counts: { failed: 0 } });
      writeFileSync(
        join(folder, name),
        await (await dev.bucket.get(job.results)).Body.transformToByteArray(),
      );
      return join(folder, name);
    }

    function expectKnownAnswer(rows) {
      expect(rows.length).toBe(10_000);
      expect(rows[0][9]).toBeCloseTo(0.873646, 5);
      expect(rows.filter((scores, image) => bestClass(scores) === labels[image]).length).toBe(8808);
    }

    test.each([
      ['images.jsonl', 'mnist'],
      ['images.npy', 'mnist'],
      ['images.tfrecord', 'mnist'],
      ['images.zip', 'pictures'],
    ])('as %s', async (name, model) => {
      expectKnownAnswer(
        parseLines(readFileSync(await run(name, model), 'utf8')).map(({ prediction }) => prediction),
      );
    });

    test('as CSV', async () => {
      const [, ...lines] = readFileSync(await run('images.csv'), 'utf8')
        .trimEnd()
        .split('\n');
      const rows = lines.map((line) => JSON.parse(`[${line}]`));
      expect(rows.filter(([id], image) => id !== image)).toEqual([]);
      expectKnownAnswer(rows.map((row) => row.slice(1)));
    });

    test('as Parquet, read back by pyarrow', async () => {
      expectKnownAnswer(readWithPython(`parquet=${await run('images.parquet')}`)[0][OUTPUT]);
    });

    test("as .pb requests, read back by TensorFlow Serving's client", async () => {
      mkdirSync(join(folder, 'requests'));
      await Promise.all(readdirSync(fashionPath('requests')).map((name) => run(`requests/${name}`)));
      const scores = readWithPython(`responses=${join(folder, 'requests')}`)[0].flatMap(
        ({ outputs }) => outputs[OUTPUT],
      );
      expectKnownAnswer(
        Array.from({ length: scores.length / 10 }, (_, image) => scores.slice(image * 10, image * 10 + 10)),
      );
    });
  },
);
