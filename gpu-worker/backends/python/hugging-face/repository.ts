/** What a Hugging Face repository is for, going by its own files. */
import { readFile, stat } from 'node:fs/promises';
import { join } from 'node:path';
import { invalid, messageOf, quote, quoteAll, TensorlaneError } from '../../../../contracts/errors.ts';
import type { Task } from '../../../../contracts/tasks.ts';
import { decodeText } from '../../../platform/decode-text.ts';

/** A model card with its benchmark results, or a config with twenty thousand labels, has a few megabytes. */
const MAX_FILE_BYTES = 32 * 2 ** 20;

/** The Hub's and the pipelines' other names for tasks. */
const ALIASES: Readonly<Record<string, Task>> = {
  'sentence-similarity': 'feature-extraction',
  'sentiment-analysis': 'text-classification',
  ner: 'token-classification',
  'text-to-speech': 'text-to-audio',
  'visual-question-answering': 'image-text-to-text',
};

/** By the name of a model's class, the tasks that it can do. The first is taken unless the model card names another. */
const HEADS: readonly (readonly [RegExp, readonly Task[]])[] = [
  [/^Tapas.*ForQuestionAnswering$/, ['table-question-answering']],
  [/^LayoutLM.*ForQuestionAnswering$/, ['document-question-answering']],
  [
    /^(Wav2Vec2|Hubert|WavLM|UniSpeech|SEW|Data2VecAudio).*ForSequenceClassification$|ForAudioClassification$/,
    ['audio-classification'],
  ],
  [/ForSequenceClassification$/, ['text-classification', 'zero-shot-classification', 'text-ranking']],
  [/ForTokenClassification$/, ['token-classification']],
  [/ForQuestionAnswering(Simple)?$/, ['question-answering']],
  [/ForMaskedLM$|^(Bert|Albert)ForPreTraining$/, ['fill-mask', 'feature-extraction']],
  [/ForCausalLM$|LMHeadModel$/, ['text-generation', 'feature-extraction', 'text-ranking']],
  [/ForImageClassification\w*$/, ['image-classification', 'image-feature-extraction']],
  [/^(Owl|GroundingDino|MMGroundingDino|OmDet).*ForObjectDetection$/, ['zero-shot-object-detection']],
  [/ForObjectDetection$/, ['object-detection']],
  [/For\w*Segmentation$/, ['image-segmentation']],
  [/ForDepthEstimation$/, ['depth-estimation']],
  [/ForVideoClassification$/, ['video-classification']],
  [/ForKeypointMatching$/, ['keypoint-matching']],
  [
    /For(CTC|TDT|SpeechToText)$|^(Whisper|Moonshine|Speech2Text).*ForConditionalGeneration$|^SpeechEncoderDecoderModel$/,
    ['automatic-speech-recognition'],
  ],
  [/^(Vits|Bark)Model$|^Musicgen|ForTextToSpeech$/, ['text-to-audio']],
  [
    /^VisionEncoderDecoderModel$|^BlipForConditionalGeneration$/,
    ['image-to-text', 'document-question-answering'],
  ],
  [
    /^(CLIP|Siglip2?|ChineseCLIP|AltCLIP|Align)Model$/,
    ['zero-shot-image-classification', 'image-feature-extraction'],
  ],
  [/^ClapModel$/, ['zero-shot-audio-classification']],
  [/^Sam\w*Model$/, ['mask-generation']],
];

/** The parts of a repository's files that tell its task. */
interface RepositoryFacts {
  /** `config.json` */
  readonly config: {
    readonly architectures?: readonly string[] | null;
    readonly id2label?: Readonly<Record<string, string>>;
    readonly problem_type?: string | null;
    readonly is_encoder_decoder?: boolean;
    readonly vocab_size?: number;
    readonly image_size?: unknown;
    readonly num_channels?: number;
    readonly vision_config?: unknown;
    readonly custom_pipelines?: object;
    /** These two are timm's. */
    readonly architecture?: string;
    readonly num_classes?: number;
  };
  /** The `pipeline_tag` of its model card. */
  readonly tag?: string;
  /** For a repository with a `modules.json`, the class of sentence-transformers that saved it. */
  readonly sentenceClass?: string;
}

/** The task that `model.yaml` sets, or else the one that the files say. A causal language model has `text-generation`. */
export async function readTask(folder: string, { task }: { readonly task?: string } = {}): Promise<Task> {
  if (task !== undefined) return ALIASES[task] ?? task;
  const [config = {}, modules, sentence, card = ''] = await Promise.all([
    readJson<RepositoryFacts['config']>(folder, 'config.json'),
    readJson(folder, 'modules.json'),
    readJson<{ model_type?: string }>(folder, 'config_sentence_transformers.json'),
    readText(folder, 'README.md').catch(() => undefined),
  ]);
  const [, frontMatter = ''] = /^---\s*\n(.*?)\n---/s.exec(card) ?? [];
  const [, tag] = /^pipeline_tag: *["']?([\w-]+)/m.exec(frontMatter) ?? [];
  const sentenceClass = modules && (sentence?.model_type ?? 'SentenceTransformer');
  const found = chooseTask({ config, tag, sentenceClass });
  if (found !== undefined) return found;
  throw new TensorlaneError(
    'precondition',
    `The repository does not say what it is for: config.json names ${quoteAll(config.architectures ?? [])} as its ` +
      'architectures, and no README.md has a pipeline_tag. Set "task" in model.yaml, such as "task: text-classification".',
  );
}

/** The model's class comes before its card, which many repositories lack or have wrong. */
function chooseTask({ config, tag: written, sentenceClass }: RepositoryFacts): Task | undefined {
  const tag = written && (ALIASES[written] ?? written);
  const labels = Object.values(config.id2label ?? {});
  if (sentenceClass !== undefined && sentenceClass !== 'CrossEncoder') return 'feature-extraction';
  const [name = ''] = config.architectures ?? [];
  const isClassifier = /ForSequenceClassification$/.test(name);
  if (sentenceClass !== undefined && !(isClassifier && labels.length > 1)) return 'text-ranking';
  const [custom] = Object.keys(config.custom_pipelines ?? {});
  if (custom !== undefined) return custom;
  if (config.architecture !== undefined)
    return config.num_classes === 0 ? 'image-feature-extraction' : 'image-classification';
  // One score with no name, which no regression has been trained for, is how a reranker is saved.
  if (isClassifier && labels.join() === 'LABEL_0' && config.problem_type !== 'regression')
    return 'text-ranking';

  const [, tasks] = HEADS.find(([pattern]) => pattern.test(name)) ?? [];
  if (tasks !== undefined) return tasks.find((task) => task === tag) ?? tasks[0];
  const readsImages =
    (config.image_size ?? config.num_channels) !== undefined && config.vocab_size === undefined;
  if (readsImages && tag === 'feature-extraction') return 'image-feature-extraction';
  if (config.is_encoder_decoder && tag === 'text-generation') return 'text2text-generation';
  if (tag !== undefined) return tag;
  if (/ForConditionalGeneration$/.test(name) && config.vision_config) return 'image-text-to-text';
  if (config.is_encoder_decoder) return 'text2text-generation';
  if (!name.endsWith('Model')) return undefined;
  return readsImages ? 'image-feature-extraction' : 'feature-extraction';
}

/** Nothing for a file that the repository lacks. */
export async function readText(folder: string, name: string): Promise<string | undefined> {
  const stats = await stat(join(folder, name)).catch(() => undefined);
  if (stats === undefined) return undefined;
  if (stats.size > MAX_FILE_BYTES)
    throw invalid(`${name} has ${stats.size} bytes, and may have ${MAX_FILE_BYTES}.`);
  return decodeText(await readFile(join(folder, name)), name);
}

export async function readJson<T extends object>(folder: string, name: string): Promise<T | undefined> {
  const text = await readText(folder, name);
  try {
    // Python writes these three, which JSON lacks.
    return text === undefined
      ? undefined
      : Object(JSON.parse(text.replace(/(?<=[:,[]\s*)(NaN|-?Infinity)\b/g, 'null')));
  } catch (cause) {
    throw invalid(`${quote(name)} is not JSON (${messageOf(cause)}). Copy it again.`);
  }
}
