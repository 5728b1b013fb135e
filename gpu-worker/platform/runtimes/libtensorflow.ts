/** TensorFlow's native library, and the op libraries of tensorflow-text. */
import { existsSync, statSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { quote, TensorlaneError } from '../../../contracts/errors.ts';
import { CUDA_12_WHEELS, CUDA_FILES, usesCuda } from './cuda.ts';
import { installOnce, isInstalled, PLATFORM } from './install.ts';
import { fromWheels, type Wheel } from './packages.ts';

const TENSORFLOW_VERSION = '2.21.0';
const CPU_BUILD = `tensorflow-${TENSORFLOW_VERSION}`;
const CUDA_BUILD = `tensorflow-cuda-${TENSORFLOW_VERSION}`;

function wheel(name: string, sha256: string): Wheel {
  return [name, TENSORFLOW_VERSION, sha256];
}

const CPU_WHEELS: Readonly<Record<string, Wheel>> = {
  'linux-x64': wheel('tensorflow-cpu', 'dcc8afd32930e42d5296b6ee19078b773706830af4ea97fbe503b9f5e0f820cb'),
  'linux-arm64': wheel('tensorflow', 'b07d15737406533898e36c7ef7944b1be18e9028dc521b9229952c537bbc5552'),
  'darwin-arm64': wheel('tensorflow', '56ecd7d47429acbe1df2694d50b75bf9fc3995ac92cb367cd9af6c4780ead712'),
};

const CUDA_WHEEL = wheel('tensorflow', 'b3b95643c4e70eb925839938fb35cbe142f317ec84af6844ee61513713bb13c0');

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

  const cpuWheel = CPU_WHEELS[PLATFORM];
  if (cpuWheel === undefined) {
    const remedy =
      process.platform === 'win32'
        ? 'On Windows, run Tensorlane inside WSL.'
        : 'Set TENSORLANE_LIBTENSORFLOW to a libtensorflow built for this machine.';
    throw new TensorlaneError(
      'unsupported',
      `TensorFlow ${TENSORFLOW_VERSION} is published for ${Object.keys(CPU_WHEELS).join(', ')}, not ${PLATFORM}. ${remedy}`,
    );
  }
  // The CUDA build looks for NVIDIA's libraries in `../nvidia/`, which is where their wheels put them.
  const folder = usesCuda(CUDA_BUILD)
    ? await installOnce(CUDA_BUILD, fromWheels([CUDA_WHEEL, ...CUDA_12_WHEELS], [...WANTED, CUDA_FILES]))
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

/** tensorflow-text is built against one TensorFlow, so the two versions must change together. */
const TEXT_VERSION = '2.21.1';

const TEXT_SHA256: Readonly<Record<string, string>> = {
  'linux-x64': '1c8f089dfc8b274abb7f2964ae4d5d16d9961be7d254f4c096694724999114b3',
  'linux-arm64': 'ddfeb7c308810a5902f9544d2ee5df6ec42658496ee5b88ec1d75241bcc3d686',
  'darwin-arm64': '14c85e100d0758cf7b81c8e3379b6142f2b352cf03f4ebebc7cb79541d779be9',
};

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
  const sha256 = TEXT_SHA256[PLATFORM];
  if (sha256 === undefined) {
    const message = `tensorflow-text ${TEXT_VERSION} is not published for ${PLATFORM}.`;
    throw new TensorlaneError('unsupported', message);
  }
  const wheel: Wheel = ['tensorflow-text', TEXT_VERSION, sha256];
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
