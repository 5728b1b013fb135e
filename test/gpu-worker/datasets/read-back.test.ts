import { mkdirSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { describe, expect, test } from '@jest/globals';
import { parquetMetadata } from 'hyparquet';
import { ByteWriter } from 'hyparquet-writer';
import { writeMetadata } from 'hyparquet-writer/src/metadata.js';
import { optionsMetadata } from '../../../contracts/jobs/messages.ts';
import { NO_METRICS } from '../../../gpu-worker/platform/metrics.ts';
import { openRepository } from '../../../gpu-worker/repository/repository.ts';
import { startAws } from '../../support/aws.ts';
import { configuredModels } from '../../support/configured-models.ts';
import { score } from '../../support/datasets.ts';
import { jobDriver, silentLog } from '../../support/job-driver.ts';
import { dropFolder } from '../../support/jobs.ts';
import { answerOf, readTables, scoreTable, tableModel, tablePath } from '../../support/tables.ts';
import { scratchFolder, tensorlane } from '../../support/tensorlane.ts';

const scratch = scratchFolder();
const saved = (name, bytes) => {
  writeFileSync(join(scratch, name), bytes);
  return join(scratch, name);
};
const filesIn = (folder) => readdirSync(folder, { recursive: true }).filter((path) => path.includes('part-'));

describe('carried columns keep their types and values', () => {
  const byEach = (outputs) => ({ with_arrow: outputs, with_polars: outputs, with_duckdb: outputs });

  test('as pandas, Polars, DuckDB and Spark write them', async () => {
    const requests = [];
    for (const name of ['pandas', 'polars', 'duckdb', 'int96'].map((writer) => `${writer}.parquet`)) {
      const { bytes } = await scoreTable('add', name, { config: { defaults: { b: 1 } }, shardRecords: 1 });
      requests.push(`changed=${saved(name, bytes)},${tablePath(name)},0,2`);
    }
    const [pandas, polars, duckdb, int96] = readTables(...requests);
    expect([pandas, polars, int96]).toEqual(Array(3).fill(byEach(['y'])));
    expect(duckdb).toMatchObject({ with_arrow: ['y'], with_duckdb: ['y'] });
  });

  test('in lists of the old two-level form', async () => {
    const bytes = readFileSync(tablePath('three-levels.parquet'));
    const footer = parquetMetadata(new Uint8Array(bytes).buffer);
    footer.schema = footer.schema
      .filter(({ name }) => name !== 'list')
      .map((field) =>
        field.name === 'element' ? { ...field, name: 'array', repetition_type: 'REPEATED' } : field,
      );
    for (const { meta_data: column } of footer.row_groups[0].columns)
      column.path_in_schema.splice(1, 2, 'array');
    const writer = new ByteWriter();
    writeMetadata(writer, footer);
    const old = Buffer.concat([
      bytes.subarray(0, -8 - footer.metadata_length),
      writer.getBytes(),
      Buffer.from('PAR1'),
    ]);

    expect((await score('vector', old, { output: 'jsonl' })).lines).toEqual([
      { record: 0, extra: { past: [7], points: [{ x: 1, y: null }] }, prediction: [2, 4, 6] },
      { record: 1, extra: { past: null, points: [] }, prediction: [8, 10, 12] },
    ]);
    const results = saved('two-levels.out', (await score('vector', old)).bytes);
    expect(readTables(`changed=${results},${saved('two-levels.parquet', old)},0,1`)).toEqual([
      byEach(['scores']),
    ]);
  });

  test("in a failed record's error", async () => {
    const extraOf = async (name) =>
      (await scoreTable('add', name, { config: { defaults: { b: 1 } } })).errors[0].extra;
    expect(await extraOf('int96.parquet')).toEqual({ at: '1969-07-20T20:17:00.000Z', visits: [] });
    expect(await extraOf('pandas.parquet')).toMatchObject({
      plan: 'free',
      half: 1,
      price: 2.2,
      nested: null,
    });
    expect(await extraOf('duckdb.parquet')).toMatchObject({
      key: '5d6c1f0e-1111-4222-8333-444455556666',
      names: [{ key: 1, value: 'x' }],
      small: 200,
    });
  });
});

// The first of its parts has no rows, the second has only a row that fails, and the third has no bytes.
const HIVE = tablePath('hive');
const root = configuredModels({ sk: [tableModel('sk'), 'defaults: {country: ""}'] });
const aws = await startAws();

describe('a partitioned folder reads back as one table in pandas, DuckDB and Polars', () => {
  const rows = ['DE', 'US'].map((country) => ({
    customer_id: `c-${country}`,
    country,
    ...answerOf('sk', country),
  }));
  const expected = [{ pandas: rows, duckdb: rows, polars: rows }];

  test('whose answers depend on the partition', () => {
    expect(rows[0].probabilities[0].sample).not.toBeCloseTo(answerOf('sk', '').probabilities[0].sample, 3);
  });

  test('from predict', async () => {
    const { stderr } = await tensorlane(['predict', join(root, 'sk'), HIVE, '-o', join(scratch, 'scores')]);
    expect(stderr).toMatch(/^\{"record":0,"file":"country=AT\/part-1.parquet".*\n2 done, 1 failed\n$/);
    expect(readTables(`folder=${join(scratch, 'scores')}`)).toEqual(expected);
  });

  test('from a job on the folder, and from its files in the drop folder', async () => {
    const catalog = await openRepository(
      { roots: [root], models: [], pollSeconds: 0 },
      { log: silentLog, metrics: NO_METRICS },
    );
    await catalog.settled;
    const { bucket } = aws;
    for (const path of filesIn(HIVE)) {
      await bucket.put(`batch/data/one/${path}`, readFileSync(join(HIVE, path)));
      await bucket.put(`batch/in/sk/dropped/${path}`, readFileSync(join(HIVE, path)));
    }
    await bucket.put('batch/in/sk/folder', 'one', {
      Metadata: optionsMetadata({ submission: 'one', folder: true }),
    });
    await jobDriver(aws, catalog)
      .drain()
      .finally(() => catalog.stop());
    expect(await dropFolder(bucket).record('sk/folder')).toMatchObject({
      state: 'succeeded',
      counts: { succeeded: 2, failed: 1 },
      files: { total: 4, failed: 0 },
    });

    for (const { key } of await bucket.list('batch/out/sk/')) {
      if (!key.includes('part-')) continue;
      mkdirSync(dirname(join(scratch, key)), { recursive: true });
      saved(key, await (await bucket.get(key)).Body.transformToByteArray());
    }
    const folders = ['folder', 'dropped'].map((name) => `folder=${join(scratch, 'batch/out/sk', name)}`);
    expect(readTables(...folders)).toEqual([...expected, ...expected]);
  });
});
