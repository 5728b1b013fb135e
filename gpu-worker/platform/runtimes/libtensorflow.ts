/** TensorFlow's native library, and the op libraries of tensorflow-text. */
import { existsSync, statSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { quote, TensorlaneError } from '../../../contracts/errors.ts';
import {
  TENSORFLOW_CPU_WHEELS,
  TENSORFLOW_CUDA_WHEELS,
  TENSORFLOW_VERSION,
  TEXT_VERSION,
  TEXT_WHEELS,
} from '../../../contracts/runtime-wheels.ts';
import { CUDA_FILES, usesCuda } from './cuda.ts';
import { installOnce, isInstalled, PLATFORM } from './install.ts';
import { fromWheels } from './packages.ts';

const CPU_BUILD = `tensorflow-${TENSORFLOW_VERSION}`;
const CUDA_BUILD = `tensorflow-cuda-${TENSORFLOW_VERSION}`;

const LIBRARY = process.platform === 'darwin' ? 'libtensorflow_cc.2.dylib' : 'libtensorflow_cc.so.2';

/** The names that the C API's library has in a wheel, in TensorFlow's C archives and in conda. */
const LIBRARY_NAMES = ['libtensorflow.so.2', 'libtensorflow.so', 'libtensorflow.dylib', LIBRARY];

/** The two libraries, their licences, and the C headers that the TF.js binding is compiled against. */
const WANTED = [
  /^tensorflow\/libtensorflow_(cc|framework)\.(so\.2|2\.dylib)$/,
  /^tensorflow[\w.-]*\.libs\//,
  /^tensorflow\/THIRD_PARTY_NOTICES\.txt$/,
  /^tensorflow\/include\/(tensorflow\/c|tensorflow\/core\/platform|tsl\/platform|xla\/tsl\/c)\/(eager\/)?\w+\.h$/,
];

export function hasLibtensorflow(): boolean {
  if (process.env.TENSORLANE_LIBTENSORFLOW) return true;
  return isInstalled(usesCuda(CUDA_BUILD) ? CUDA_BUILD : CPU_BUILD);
}

/** The shared library that exports TensorFlow's C API, fetched on first use. */
export async function libtensorflowPath(): Promise<string> {
  const named = process.env.TENSORLANE_LIBTENSORFLOW;
  if (named) return existingCopy(resolve(named));

  const cpuWheel = TENSORFLOW_CPU_WHEELS[PLATFORM];
  if (cpuWheel === undefined) {
    const remedy =
      process.platform === 'win32'
        ? 'On Windows, run Tensorlane inside WSL.'
        : 'Set TENSORLANE_LIBTENSORFLOW to a libtensorflow built for this machine.';
    throw new TensorlaneError(
      'unsupported',
      `TensorFlow ${TENSORFLOW_VERSION} is published for ${Object.keys(TENSORFLOW_CPU_WHEELS).join(', ')}, not ${PLATFORM}. ${remedy}`,
    );
  }
  // The CUDA build looks for NVIDIA's libraries in `../nvidia/`, which is where their wheels put them.
  const folder = usesCuda(CUDA_BUILD)
    ? await installOnce(CUDA_BUILD, fromWheels(TENSORFLOW_CUDA_WHEELS, [...WANTED, CUDA_FILES]))
    : await installOnce(CPU_BUILD, fromWheels([cpuWheel], WANTED));
  return join(folder, 'tensorflow', LIBRARY);
}

function existingCopy(path: string): string {
  if (statSync(path, { throwIfNoEntry: false })?.isFile()) return path;
  const candidates = ['.', 'lib'].flatMap((folder) => LIBRARY_NAMES.map((name) => join(path, folder, name)));
  const found = candidates.find((candidate) => existsSync(candidate));
  if (found !== undefined) return found;
  throw new TensorlaneError(
    'precondition',
    `TENSORLANE_LIBTENSORFLOW is ${quote(path, 300)}, which is neither a file nor a folder that holds ` +
      `${LIBRARY_NAMES.join(' or ')}. Unset it to have TensorFlow fetched.`,
  );
}

/** The ops that each library of the wheel registers. */
const TEXT_OPS: Readonly<Record<string, readonly string[]>> = {
  _boise_offset_converter: ['TFText>OffsetsToBoiseTags', 'TFText>BoiseTagsToOffsets'],
  _byte_splitter: ['TFText>ByteSplitWithOffsets', 'TFText>ByteSplitByOffsets'],
  _constrained_sequence_op: ['ConstrainedSequence'],
  _fast_bert_normalizer: ['FastBertNormalize'],
  _fast_sentencepiece_tokenizer: ['TFText>FastSentencepieceTokenize', 'TFText>FastSentencepieceDetokenize'],
  _fast_wordpiece_tokenizer: ['FastWordpieceTokenizeWithOffsets', 'TFText>FastWordpieceDetokenize'],
  _mst_ops: ['MaxSpanningTree'],
  _ngrams_op: ['TFText>NgramsStringJoin'],
  _normalize_ops: ['CaseFoldUTF8', 'NormalizeUTF8', 'NormalizeUTF8WithOffsetsMap', 'FindSourceOffsets'],
  _phrase_tokenizer: ['PhraseTokenize', 'TFText>PhraseDetokenize'],
  _regex_split_ops: ['RegexSplitWithOffsets'],
  _sentence_breaking_ops: ['SentenceFragments'],
  _sentencepiece_tokenizer: [
    'SentencepieceOp',
    'SentencepieceTokenizeOp',
    'SentencepieceTokenizeWithOffsetsOp',
    'SentencepieceDetokenizeOp',
    'SentencepieceVocabSizeOp',
    'SentencepieceIdToStringOp',
    'SentencepieceStringToIdOp',
  ],
  _split_merge_from_logits_tokenizer: ['TokenizerFromLogits'],
  _split_merge_tokenizer: ['SplitMergeTokenizeWithOffsets'],
  _state_based_sentence_breaker_op: ['SentenceFragmentsV2'],
  _trimmer_ops: ['TFText>RoundRobinGenerateMasks', 'TFText>RoundRobinTrim'],
  _unicode_script_tokenizer: ['UnicodeScriptTokenizeWithOffsets'],
  _utf8_binarize_op: ['TFText>Utf8Binarize'],
  _whitespace_tokenizer: ['WhitespaceTokenizeWithOffsets'],
  _whitespace_tokenizer_v2: ['TFText>WhitespaceTokenizeWithOffsetsV2'],
  _wordpiece_tokenizer: ['WordpieceTokenizeWithOffsets'],
};

/** The folder of tensorflow-text's op libraries, fetched on first use. */
export async function textOpsFolder(): Promise<string> {
  const wheel = TEXT_WHEELS[PLATFORM];
  if (wheel === undefined) {
    const message = `tensorflow-text ${TEXT_VERSION} is not published for ${PLATFORM}.`;
    throw new TensorlaneError('unsupported', message);
  }
  const wanted = [/^tensorflow_text\/python\/ops\/\w+\.(so|dylib)$/, /\/LICENSE$/];
  const folder = await installOnce(`tensorflow-text-${TEXT_VERSION}`, fromWheels([wheel], wanted));
  return join(folder, 'tensorflow_text/python/ops');
}

/** The libraries that register those of `missingOps` that are tensorflow-text's. Fetches nothing if none is. */
export async function textOpLibraries(missingOps: Iterable<string>): Promise<string[]> {
  const missing = new Set(missingOps);
  const needed = Object.entries(TEXT_OPS).filter(([, ops]) => ops.some((op) => missing.has(op)));
  if (needed.length === 0) return [];
  const folder = await textOpsFolder();
  const extension = process.platform === 'darwin' ? 'dylib' : 'so';
  return needed.map(([library]) => join(folder, `${library}.${extension}`));
}
