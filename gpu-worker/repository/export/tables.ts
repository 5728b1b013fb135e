/** Exports scikit-learn, XGBoost and LightGBM models. The Python side is `tensorlane_host/to_onnx/tables/`. */
import { writeFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { type ExportedTable, TABLE_SUFFIX } from '../../backends/python/exported-table.ts';
import { planTableFile, tableFileOf, unappliedSteps } from '../../backends/python/tables.ts';
import type { TensorSpec } from '../../tensor/signature.ts';
import { fromNumbers, sliceInputs, type Tensor } from '../../tensor/tensor.ts';
import { type Converted, type Exporter, type ExportJob, MODEL_FILE, NotExportable } from './exporter.ts';

/** How far a table model's answers may be from its library's, wherever it runs. */
const TOLERANCE = 1e-5;

interface Written {
  readonly table: Omit<ExportedTable, 'version'>;
  /** By input, its elements. A missing number is `null`. */
  readonly trial: Readonly<Record<string, readonly (string | number | null)[]>>;
}

export const tableExporter: Exporter = {
  takes: async ({ candidate, directory }) => (await tableFileOf(candidate, directory)) !== undefined,
  convert,
};

async function convert({ candidate, directory, config, target, python }: ExportJob): Promise<Converted> {
  if (config.quantize) throw new NotExportable('A table model has no weights that int8 would make smaller.');
  const path = (await tableFileOf(candidate, directory)) as string;
  const source = { ...(await planTableFile(path)).source, path, directory: dirname(path), onGpu: false };
  const { table, trial } = await python<Written>('tables', { source, graph: join(target, MODEL_FILE) });
  const warnings = [...table.warnings, ...(await unappliedSteps(path))];
  await writeFile(
    join(target, MODEL_FILE + TABLE_SUFFIX),
    JSON.stringify({ version: 1, ...table, warnings } satisfies ExportedTable),
  );
  const rows = new Map(
    table.signature.inputs.map((spec) => [spec.name, tensorOf(spec, trial[spec.name] ?? [])]),
  );
  // The runtime walks its trees by other code for one row than for many.
  return { trials: [rows, sliceInputs(rows, 0, 1)], tolerance: TOLERANCE };
}

function tensorOf(
  { dtype, shape: [, ...rest] = [] }: TensorSpec,
  elements: Written['trial'][string],
): Tensor {
  const shape = [elements.length / (rest[0] ?? 1), ...rest];
  if (dtype === 'string') return { dtype, shape, data: elements.map((text) => Buffer.from(text as string)) };
  return fromNumbers(
    dtype,
    shape,
    elements.map((value) => (value ?? Number.NaN) as number),
  );
}
