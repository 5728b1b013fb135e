import { join } from 'node:path';
import { TensorlaneError } from '../../../contracts/errors.ts';
import { installOnce, PLATFORM } from './install.ts';
import { fromWheels } from './wheels.ts';

/** Built against the pinned TensorFlow. The two move together. */
const VERSION = '2.21.1';

const SHA256: Readonly<Record<string, string>> = {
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
  const sha256 = SHA256[PLATFORM];
  if (sha256 === undefined) {
    throw new TensorlaneError('unsupported', `tensorflow-text ${VERSION} is not published for ${PLATFORM}.`);
  }
  const wheel = { name: 'tensorflow-text', version: VERSION, sha256 };
  const wanted = [/^tensorflow_text\/python\/ops\/\w+\.(so|dylib)$/, /\/LICENSE$/];
  const folder = await installOnce(`tensorflow-text-${VERSION}`, fromWheels([wheel], wanted));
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
