/** Which folders are Hugging Face repositories, and which task each is for. No Python runs. */
import { mkdirSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { describe, expect, test } from '@jest/globals';
import { detectModel, holdsModel, loadModel } from '../../../../../gpu-worker/backends/load-model.ts';
import { readTask } from '../../../../../gpu-worker/backends/python/hugging-face/repository.ts';
import { findModels } from '../../../../../gpu-worker/repository/layout.ts';
import { failure, recordingLog } from '../../../../support/loaded-models.ts';
import { scratchFolder } from '../../../../support/tensorlane.ts';

process.env.TENSORLANE_PYTHON = '/no/python';

const detect = (paths, options?) =>
  detectModel(
    paths.map((path) => ({ path, sizeBytes: 1 })),
    options,
  );

function folderWith(files) {
  const folder = scratchFolder();
  for (const [path, content] of Object.entries(files)) {
    mkdirSync(dirname(join(folder, path)), { recursive: true });
    writeFileSync(join(folder, path), typeof content === 'string' ? content : JSON.stringify(content));
  }
  return folder;
}

const NEEDED = ['config.json', 'model.safetensors', 'vocab.txt', '2_Dense/pytorch_model.bin'];
const CLONE = [
  ...NEEDED,
  'pytorch_model.bin',
  'tf_model.h5',
  'optimizer.pt',
  'onnx/model.onnx',
  'web/model.onnx',
];

describe('a listing', () => {
  test.each([
    ['huggingface', ['config.json', 'model-00001-of-00002.safetensors', 'model-00002-of-00002.safetensors']],
    ['huggingface', ['config.json', 'pytorch_model.bin', 'training_args.bin', 'scheduler.pt']],
    ['huggingface', ['modules.json', '0_StaticEmbedding/model.safetensors']],
    ['onnx', ['config.json', 'model.safetensors', 'model.onnx']],
    ['keras', ['config.json', 'model.safetensors', 'model.h5']],
    ['pytorch', ['config.json', 'model.safetensors', 'model.pt2']],
    ['unsupported', ['model.safetensors']],
    ['unsupported', ['adapter_config.json', 'adapter_model.safetensors']],
  ])('is for the %s backend with %j', (backend, paths) => {
    expect(detect(paths).backend).toBe(backend);
  });

  test('of a whole clone gives only the files that are loaded', () => {
    expect(detect(CLONE).files.map(({ path }) => path)).toEqual(NEEDED);
  });

  test('may hold the repository in the folder that load.filename names', () => {
    const { files } = detect(['notes.txt', 'best/config.json', 'best/model.safetensors'], {
      filename: 'best',
    });
    expect(files.map(({ path }) => path)).toEqual(['best/config.json', 'best/model.safetensors']);
  });
});

test('a clone is one model, whatever its own folders hold', async () => {
  const location = folderWith(Object.fromEntries(CLONE.map((path) => [path, 'x'])));
  expect(await holdsModel(location)).toBe(true);
  expect(await findModels({ location })).toMatchObject([{ versions: [{ version: 1, location }] }]);
});

test('a clone without Git LFS is told so', async () => {
  const pointer = 'version https://git-lfs.github.com/spec/v1\n';
  const folder = folderWith({
    'config.json': { architectures: ['BertModel'] },
    'model.safetensors': pointer,
  });
  await expect(loadModel(folder, { log: recordingLog() })).rejects.toMatchObject(
    failure('invalid', 'git lfs pull'),
  );
});

describe('the task', () => {
  const card = (tag) => `\uFEFF---\r\nlicense: mit\r\npipeline_tag: ${tag}\r\n---\r\nText.`;
  const ONE_SCORE = { id2label: { 0: 'LABEL_0' } };

  test.each(
    [
      ['text-classification', 'BertForSequenceClassification'],
      ['zero-shot-classification', 'BartForSequenceClassification', 'zero-shot-classification'],
      ['text-ranking', 'XLMRobertaForSequenceClassification', 'feature-extraction', ONE_SCORE],
      [
        'text-classification',
        'BertForSequenceClassification',
        undefined,
        { ...ONE_SCORE, problem_type: 'regression' },
      ],
      ['audio-classification', 'Wav2Vec2ForSequenceClassification'],
      ['fill-mask', 'RobertaForMaskedLM'],
      ['feature-extraction', 'BertForMaskedLM', 'sentence-similarity'],
      ['feature-extraction', 'BertModel'],
      ['image-feature-extraction', 'Dinov2Model', undefined, { image_size: 518 }],
      ['text-generation', 'GPT2LMHeadModel'],
      ['text2text-generation', 'T5ForConditionalGeneration', undefined, { is_encoder_decoder: true }],
      ['summarization', 'BartForConditionalGeneration', 'summarization', { is_encoder_decoder: true }],
      [
        'automatic-speech-recognition',
        'WhisperForConditionalGeneration',
        undefined,
        { is_encoder_decoder: true },
      ],
      ['zero-shot-object-detection', 'Owlv2ForObjectDetection'],
      ['image-text-to-text', 'LlavaForConditionalGeneration', undefined, { vision_config: {} }],
    ].map(([task, name, tag, config]) => ({ task, name, tag, config })),
  )('is $task for $name with the tag $tag', async ({ task, name, tag, config }) => {
    const files = {
      'config.json': { architectures: [name], ...config },
      ...(tag && { 'README.md': card(tag) }),
    };
    expect(await readTask(folderWith(files))).toBe(task);
  });

  test('of a sentence-transformers model follows its modules, and not its transformer', async () => {
    const files = { 'config.json': { architectures: ['Qwen3ForCausalLM'] }, 'modules.json': [] };
    expect(await readTask(folderWith(files))).toBe('feature-extraction');
    const saved = { 'config_sentence_transformers.json': { model_type: 'CrossEncoder' } };
    expect(await readTask(folderWith({ ...files, ...saved }))).toBe('text-ranking');
  });

  test("is read from a config with Python's Infinity in it", async () => {
    const config = '{"architectures": ["BertModel"], "limit": [0.0, Infinity]}';
    expect(await readTask(folderWith({ 'config.json': config }))).toBe('feature-extraction');
  });

  test("is model.yaml's where that names one, and is asked for where nothing does", async () => {
    const folder = folderWith({ 'config.json': { architectures: ['Mystery'] } });
    expect(await readTask(folder, { task: 'ner' })).toBe('token-classification');
    await expect(readTask(folder)).rejects.toMatchObject(failure('precondition', 'Set "task" in model.yaml'));
  });
});
