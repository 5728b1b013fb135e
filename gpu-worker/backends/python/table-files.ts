/** What the bytes of a table model's file say of its format and its packages. Nothing here unpickles. */
import { createReadStream } from 'node:fs';
import { basename } from 'node:path';
import { pipeline } from 'node:stream/promises';
import { createUnzip } from 'node:zlib';
import { invalid, messageOf, quote } from '../../../contracts/errors.ts';
import type { PythonNeeds } from '../../platform/python/requirements.ts';
import { readStart } from '../model-files.ts';

export type Encoding = 'pickle' | 'xgboost' | 'lightgbm';

export interface TableFile {
  readonly encoding: Encoding;
  /** The library whose model it is. */
  readonly format: 'sklearn' | 'xgboost' | 'lightgbm';
  /** By package, the version that the file says it was saved by. */
  readonly versions: Readonly<Record<string, string>>;
  /** Requirements for what loading it imports. */
  readonly packages: readonly string[];
}

/** What the Python host needs to load a table model. */
export interface TablePlan {
  readonly format: string;
  readonly needs: PythonNeeds;
  readonly source: Readonly<Record<string, unknown>>;
}

export const MLFLOW_FILE = 'MLmodel';
export const PICKLE_NAME: RegExp = /\.(joblib|pkl|pickle|sav)(\.(gz|z|bz2|xz|lzma|lz4))?$/i;

const CHUNK_BYTES = 2 ** 20;
/** More than the longest match of any pattern below, so that none is lost between two chunks. */
const OVERLAP_BYTES = 128;
const ZLIB_OR_GZIP = ['\x78\x01', '\x78\x5e', '\x78\x9c', '\x78\xda', '\x1f\x8b'];
const LZ4 = '\x04\x22\x4d\x18';
/** joblib's other compressions: bzip2, xz, LZMA and LZ4. Node has no reader for them. */
const OTHER_COMPRESSIONS = ['BZh', '\xfd7zXZ', '\x5d\x00\x00', LZ4];
const PICKLE_PROTOCOLS = ['\x80\x02', '\x80\x03', '\x80\x04', '\x80\x05'];
/** XGBoost's binary format, which it stopped reading in 3.1, names its kind of booster after a short header. */
const XGBOOST_BINARY = /\0{7}(gbtree|gblinear|dart)/;

/** The modules that pickles of table models often name, and their packages. Any other needs a requirements.txt. */
const PACKAGES: Readonly<Record<string, string>> = {
  catboost: 'catboost',
  category_encoders: 'category-encoders',
  cloudpickle: 'cloudpickle',
  dill: 'dill',
  feature_engine: 'feature-engine',
  imblearn: 'imbalanced-learn',
  lightgbm: 'lightgbm',
  pyarrow: 'pyarrow',
  xgboost: 'xgboost',
};

const MODULE = new RegExp(`(${Object.keys(PACKAGES).join('|')})\\.[a-z_]{3}`, 'g');
/** Between a key and its value, a pickle has a few bytes of opcodes and lengths. */
const SKLEARN_VERSION = /_sklearn_version.{1,24}?(\d+\.\d+(?:\.\d+)?(?:\.post\d+)?)[^\d.]/s;
const XGBOOST_JSON_VERSION = /"version":\s*\[\s*(\d+),\s*(\d+),\s*(\d+)\s*\]/;
const XGBOOST_UBJSON_VERSION = /version\[#L.{8}i(.)i(.)i(.)/s;
const LIGHTGBM_VERSION = /tree\r?\nversion=v(\d)/;
const FOREST = 'sklearn.ensemble._forest';
/** The steps that may hold a forest and be followed by another model. */
const HOLDS_FOREST =
  /sklearn\.(ensemble\._(voting|stacking)|feature_selection|impute\._iterative)|RandomTreesEmbedding/;

/** Nothing for a file that is no table model. */
export async function encodingOf(file: string): Promise<Encoding | undefined> {
  const start = await readStart(file, 512);
  const startsWith = (marks: readonly string[]): boolean => marks.some((mark) => start.startsWith(mark));
  if (/^\s*\{\s*"learner"\s*:|^\{L.{8}learner/s.test(start)) return 'xgboost';
  if (/^tree\r?\nversion=/.test(start)) return 'lightgbm';
  if (startsWith([...PICKLE_PROTOCOLS, ...ZLIB_OR_GZIP, ...OTHER_COMPRESSIONS])) return 'pickle';
  // The first two protocols have no mark, and start by naming a module.
  if (/^c[\w.]+\n\w+\n/.test(start)) return 'pickle';
  return start.startsWith('binf') || XGBOOST_BINARY.test(start) ? 'xgboost' : undefined;
}

export async function readTableFile(file: string, encoding: Encoding): Promise<TableFile> {
  const start = await readStart(file, 8);
  const versions: Record<string, string> = {};
  const named = new Set<string>(encoding === 'pickle' ? ['scikit-learn'] : [encoding]);
  let [isPipeline, holdsForest, isOldLightGbm] = [false, false, false];

  if (encoding !== 'lightgbm' && !OTHER_COMPRESSIONS.some((mark) => start.startsWith(mark))) {
    await scan(file, ZLIB_OR_GZIP.includes(start.slice(0, 2)), (text) => {
      const xgboost = xgboostVersionIn(text);
      if (xgboost !== undefined) versions.xgboost ??= xgboost;
      if (encoding === 'xgboost') {
        if (text.includes('scikit_learn')) named.add('scikit-learn');
        return true;
      }
      const [, sklearn] = SKLEARN_VERSION.exec(text) ?? [];
      if (sklearn !== undefined) versions['scikit-learn'] ??= sklearn;
      for (const [, module = ''] of text.matchAll(MODULE)) named.add(PACKAGES[module] as string);
      isOldLightGbm ||= Number(LIGHTGBM_VERSION.exec(text)?.[1]) < 4;
      isPipeline ||= text.includes('.pipeline');
      holdsForest ||= HOLDS_FOREST.test(text);
      // The rest of a forest's file is trees, which may come to gigabytes.
      return holdsForest || !text.includes(FOREST) || versions['scikit-learn'] === undefined;
    });
  }

  const isOld = (name: string, first: string): boolean => isBefore(versions[name] ?? first, first);
  const pins: Record<string, string> = Object.fromEntries(
    Object.entries(versions).map(([name, version]) => [name, `==${version}`]),
  );
  if (encoding === 'xgboost' && !start.trimStart().startsWith('{')) pins.xgboost = '<3.1';
  if (isOldLightGbm) pins.lightgbm = '<4';
  // These releases came before the scikit-learn and the pandas that broke them, and do not say so themselves.
  if (isOldLightGbm || isOld('xgboost', '2.1.4')) pins['scikit-learn'] ??= '<1.6';
  if (isOld('xgboost', '3.2')) pins['scikit-learn'] ??= '<1.8';
  if (isOldLightGbm || isOld('xgboost', '3.1') || isOld('scikit-learn', '1.8')) pins.pandas = '<3';
  if (start.startsWith(LZ4)) named.add('lz4');

  const library = (['xgboost', 'lightgbm'] as const).find((name) => named.has(name));
  return {
    encoding,
    format: isPipeline || library === undefined ? 'sklearn' : library,
    versions: named.has('xgboost') ? versions : withoutXgboost(versions),
    packages: [...named.add('pandas')].flatMap((name) => requirementsFor(name, pins[name] ?? '', versions)),
  };
}

function withoutXgboost({ xgboost: _, ...versions }: Record<string, string>): Record<string, string> {
  return versions;
}

/** From 2.1.1 on, XGBoost has a build for Linux on x64 without the GPU's code, which is a twentieth of the size. */
function requirementsFor(name: string, pin: string, { xgboost = '2.1.1' }: Record<string, string>): string[] {
  if (name !== 'xgboost' || isBefore(xgboost, '2.1.1')) return [name + pin];
  return [
    `xgboost-cpu${pin} ; sys_platform == "linux" and platform_machine == "x86_64"`,
    `xgboost${pin} ; sys_platform != "linux" or platform_machine != "x86_64"`,
  ];
}

function xgboostVersionIn(text: string): string | undefined {
  const inUbjson = XGBOOST_UBJSON_VERSION.exec(text)
    ?.slice(1)
    .map((byte) => byte.charCodeAt(0));
  return (inUbjson ?? XGBOOST_JSON_VERSION.exec(text)?.slice(1))?.join('.');
}

export function namesPackage(requirements: readonly string[], pattern: string): boolean {
  return requirements.some((line) => new RegExp(`^\\s*${pattern}\\b`, 'i').test(line));
}

export function isBefore(version: string, other: string): boolean {
  return version.localeCompare(other, 'en', { numeric: true }) < 0;
}

/** Gives `read` the file's content in overlapping pieces, one character for each byte, for as long as it returns true. */
async function scan(file: string, isCompressed: boolean, read: (text: string) => boolean): Promise<void> {
  const enough = new AbortController();
  async function readAll(chunks: AsyncIterable<Buffer>): Promise<void> {
    let text = '';
    for await (const chunk of chunks) {
      text = text.slice(-OVERLAP_BYTES) + chunk.toString('latin1');
      if (!read(text)) return enough.abort();
    }
  }
  const bytes = createReadStream(file, { highWaterMark: CHUNK_BYTES });
  const { signal } = enough;
  try {
    if (isCompressed) await pipeline(bytes, createUnzip({ chunkSize: CHUNK_BYTES }), readAll, { signal });
    else await pipeline(bytes, readAll, { signal });
  } catch (error) {
    if (!signal.aborted)
      throw invalid(`${quote(basename(file))} cannot be read: ${messageOf(error)}. Copy it again.`);
  }
}
