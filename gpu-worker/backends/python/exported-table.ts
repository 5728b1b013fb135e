/**
 * A table model that `push` has exported to ONNX. It takes and refuses what it did on the Python host, by a file that
 * lies beside its graph. `tensorlane_host/to_onnx/tables/` writes both.
 */
import { existsSync } from 'node:fs';
import { readFile } from 'node:fs/promises';
import { basename, join } from 'node:path';
import { invalid, messageOf, quote, quoteAll } from '../../../contracts/errors.ts';
import { refuseNewerFormat } from '../../../contracts/stored-format.ts';
import { DEFAULT_SIGNATURE, type Signature, type TensorSpec } from '../../tensor/signature.ts';
import { formatShape, type NamedTensors, type Tensor } from '../../tensor/tensor.ts';
import type { Backend, TensorModel } from '../backend.ts';

/** The file is named as the graph is, with this added. */
export const TABLE_SUFFIX = '.table.json';

export interface ExportedTable {
  readonly version: 1;
  /** The one that the Python host gives the model. */
  readonly signature: Signature;
  /** By each input that the model reads, the graph's name for it. The graph takes each as a matrix. */
  readonly reads: Readonly<Record<string, string>>;
  readonly rules: readonly ValueRule[];
  /** What a load on the Python host would log. */
  readonly warnings: readonly string[];
}

/** The values of one feature that the model's library refuses, and that a graph would answer. */
interface ValueRule {
  readonly input: string;
  /** The feature's column, where the input is a matrix. */
  readonly at?: number;
  /** The texts that stand for a missing value. Among numbers, NaN does. */
  readonly gaps?: readonly string[];
  readonly refusesGaps?: boolean;
  /** The only values that it takes, gaps aside. */
  readonly categories?: readonly (string | number)[];
  /** The greatest magnitude that it takes. */
  readonly greatest?: number;
}

/** Has the ONNX backend serve a graph that has such a file beside it as the table model that it was. */
export function withExportedTables(onnx: Backend): Backend {
  return {
    ...onnx,
    detect(files, options) {
      const candidate = onnx.detect(files, options);
      if (candidate === undefined) return undefined;
      const path = candidate.path + TABLE_SUFFIX;
      return {
        ...candidate,
        // ONNX Runtime has no GPU kernel for trees.
        devices: files.some((file) => file.path === path) ? ['cpu'] : candidate.devices,
        async load(directory, loadOptions) {
          // A graph that is named by itself is listed without its neighbours.
          if (!existsSync(join(directory, path))) return candidate.load(directory, loadOptions);
          const table = await readTable(join(directory, path));
          for (const warning of table.warnings) loadOptions.log.warn(warning);
          const graph = await candidate.load(directory, { ...loadOptions, gpu: undefined });
          return asTableModel(graph as TensorModel, table);
        },
      };
    },
  };
}

async function readTable(file: string): Promise<ExportedTable> {
  const text = await readFile(file, 'utf8');
  let table: ExportedTable;
  try {
    table = JSON.parse(text);
  } catch (error) {
    throw invalid(
      `${basename(file)} is not as "tensorlane push" writes it (${messageOf(error)}). Push the model again.`,
    );
  }
  return refuseNewerFormat(table, basename(file));
}

function asTableModel(graph: TensorModel, { signature, reads, rules }: ExportedTable): TensorModel {
  const own = graph.signatures.get(DEFAULT_SIGNATURE) as Signature;
  const checks = rules.map(checkOf);
  return {
    kind: 'tensor',
    format: graph.format,
    device: graph.device,
    tags: graph.tags,
    concurrency: graph.concurrency,
    signatures: new Map([[signature.name, signature]]),
    async run(_, inputs, outputs) {
      const matrices = asMatrices(signature.inputs, inputs);
      for (const check of checks) check(matrices);
      const fed = Object.entries(reads).map(
        ([name, graphName]) => [graphName, matrices.get(name) as Tensor] as const,
      );
      return graph.run(own, new Map(fed), outputs);
    },
    close: () => graph.close(),
  };
}

function asMatrices(specs: readonly TensorSpec[], inputs: NamedTensors): NamedTensors {
  const [rows = 0] = inputs.values().next().value?.shape ?? [1];
  return new Map(
    specs.map(({ name, shape: [, width = 1] = [] }) => {
      const tensor = inputs.get(name) as Tensor;
      const { shape, data } = tensor;
      if (shape.length <= 2 && (shape[1] ?? 1) === width && data.length === rows * width)
        return [name, { ...tensor, shape: [rows, width] }];
      throw invalid(
        `Each of the ${rows} rows needs ${width} value(s) in ${quote(name)}, which is ${formatShape(shape)}.`,
      );
    }),
  );
}

function checkOf(rule: ValueRule): (matrices: NamedTensors) => void {
  const { input, at, gaps = [], refusesGaps, categories, greatest = Infinity } = rule;
  const known = categories && new Set(categories);
  const feature = at === undefined ? `input ${quote(input)}` : `feature ${at} of input ${quote(input)}`;

  function problemWith(value: string | number): string | undefined {
    const isGap = typeof value === 'string' ? gaps.includes(value) : Number.isNaN(value);
    if (isGap)
      return refusesGaps ? 'is missing, and the model takes no gaps there. Give it a value' : undefined;
    if (known?.has(value) === false)
      return `is ${quote(String(value))}, an unknown category. The model knows ${quoteAll([...known].map(String), 10)}`;
    return Math.abs(value as number) > greatest ? `is ${value}, which is too large for the model` : undefined;
  }

  return (matrices) => {
    const { shape, data } = matrices.get(input) as Tensor;
    for (let index = at ?? 0; index < data.length; index += shape[1] as number) {
      const element = data[index] as Uint8Array | number;
      const problem = problemWith(typeof element === 'number' ? element : Buffer.from(element).toString());
      if (problem !== undefined) throw invalid(`${feature} ${problem}.`);
    }
  };
}
