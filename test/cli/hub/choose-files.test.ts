import { mkdirSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { describe, expect, test } from '@jest/globals';
import { chooseFiles } from '../../../cli/hub/choose-files.ts';
import { formatHubReference, parseHubReference } from '../../../contracts/hub-reference.ts';
import { scratchFolder } from '../../support/tensorlane.ts';

const words = (text) => text.trim().split(/\s+/);

/** `contents` are the JSON files that may be read. */
async function choose(names, options = {}, contents = {}) {
  const folder = scratchFolder();
  async function fetch(paths) {
    for (const path of paths) {
      mkdirSync(dirname(join(folder, path)), { recursive: true });
      writeFileSync(join(folder, path), JSON.stringify(contents[path]));
    }
  }
  const files = [...words(names), ...Object.keys(contents)].map((path) => ({ path, sizeBytes: 1 }));
  const choice = await chooseFiles({ source: { repository: 'org/name' }, folder, files, fetch }, options);
  return { ...choice, paths: [...choice.files.keys()].sort() };
}

describe('a name on the Hub', () => {
  test.each([
    ['hf://timm/resnet18.a1_in1k', { repository: 'timm/resnet18.a1_in1k' }],
    ['hf://a/b@refs/pr/3', { repository: 'a/b', revision: 'refs/pr/3' }],
    ['hf://a/b:Q8_0/m@1.gguf', { repository: 'a/b', file: 'Q8_0/m@1.gguf' }],
    ['hf://a/b@v1.0:m.gguf', { repository: 'a/b', revision: 'v1.0', file: 'm.gguf' }],
  ])('%s is read, and written back', (text, reference) => {
    expect(parseHubReference(text)).toEqual(reference);
    expect(formatHubReference(reference)).toBe(text);
  });

  test.each(
    words('gpt2 a/b/c.gguf datasets/a/b ../b a/.. a/b--c a/b?x a/b@ a/b@../../x a/b: a/b:../x a/b:/x'),
  )('hf://%s is refused, with the right form', (rest) =>
    expect(() => parseHubReference(`hf://${rest}`)).toThrow('hf://ORG/NAME[@REVISION][:FILE]'),
  );
});

describe('of a transformers model', () => {
  test("safetensors are taken, with each module's files, and no other framework's", async () => {
    const modules = [{ path: '' }, { path: '1_Pooling' }, { path: '2_Dense' }];
    const needed = `1_Pooling/config.json 2_Dense/config.json 2_Dense/pytorch_model.bin LICENSE README.md
      additional_chat_templates/tools.jinja config.json model.safetensors spiece.model tokenizer.json vocab.txt`;
    const others = `.gitattributes pytorch_model.bin tf_model.h5 tf_model.h5.index.json flax_model.msgpack rust_model.ot
      model.onnx onnx/model.onnx onnx/config.json openvino/openvino_model.bin original/params.json m.gguf
      consolidated.safetensors training_args.bin checkpoint-5/model.safetensors train.py requirements.txt model.yaml`;
    const { paths } = await choose(`${needed} ${others}`, {}, { 'modules.json': modules });
    expect(paths).toEqual([...words(needed), 'modules.json'].sort());
  });

  test('pytorch_model.bin is taken where there are no safetensors', async () => {
    const { paths } = await choose('config.json pytorch_model.bin onnx/model.onnx');
    expect(paths).toEqual(['config.json', 'pytorch_model.bin']);
  });

  test('the shards are those that the index names', async () => {
    const index = {
      'model.safetensors.index.json': { weight_map: { a: 'x-1.safetensors', b: 'x-2.safetensors' } },
    };
    const { paths } = await choose('config.json x-1.safetensors x-2.safetensors x-3.safetensors', {}, index);
    expect(paths).toEqual(words('config.json model.safetensors.index.json x-1.safetensors x-2.safetensors'));
    await expect(choose('config.json x-1.safetensors', {}, index)).rejects.toThrow(
      'names "x-2.safetensors", which the repository lacks',
    );
  });
});

describe('of ONNX files', () => {
  const FILES = 'config.json onnx/model.onnx onnx/model.onnx_data onnx/model_q4.onnx onnx/model_q4.onnx_data';

  test('the full model is taken with its data, or the one that is named', async () => {
    expect(await choose(FILES)).toMatchObject({
      paths: words('config.json onnx/model.onnx onnx/model.onnx_data'),
      filename: undefined,
    });
    expect(await choose(`${FILES} model.safetensors`, { file: 'model_q4.onnx' })).toMatchObject({
      paths: words('config.json onnx/model_q4.onnx onnx/model_q4.onnx_data'),
      filename: 'onnx/model_q4.onnx',
    });
  });
});

describe('of GGUF files', () => {
  const PARTS = ['m-Q8_0-00001-of-00002.gguf', 'm-Q8_0-00002-of-00002.gguf'];
  const FILES = `config.json mmproj-F16.gguf m-Q4_K.gguf m-Q4_K_M.gguf Q8_0/${PARTS[0]} Q8_0/${PARTS[1]}`;

  test.each([
    ['m-Q4_K.gguf', ['m-Q4_K.gguf']],
    ['q4_k', ['m-Q4_K.gguf']],
    ['Q8_0', PARTS],
    [`Q8_0/${PARTS[1]}`, PARTS],
  ])('%s chooses %j', async (file, paths) => {
    expect((await choose(FILES, { file })).paths).toEqual(paths);
  });

  test('the only model is taken, or else Q4_K_M, with a note', async () => {
    expect(await choose('mmproj-F16.gguf m-f16.gguf')).toMatchObject({
      paths: ['m-f16.gguf'],
      note: undefined,
    });
    expect(await choose(FILES)).toMatchObject({
      paths: ['m-Q4_K_M.gguf'],
      note: expect.stringContaining('of 3'),
    });
  });
});

test.each([
  ['a-Q8_0.gguf a-f16.gguf', undefined, /holds several models.*"a-Q8_0.gguf", "a-f16.gguf"/],
  ['a-Q8_0.gguf b-Q8_0.gguf', 'Q8_0', /several files that "Q8_0" may mean/],
  ['a-Q8_0.gguf', 'Q4_0', /has no model file "Q4_0".*"a-Q8_0.gguf"/],
  ['a-00001-of-00002.gguf', undefined, /lacks "a-00002-of-00002.gguf"/],
  ['config.json model.safetensors', 'a.gguf', /no GGUF or ONNX file to choose/],
  ['adapter_config.json adapter_model.safetensors', undefined, /holds an adapter/],
  ['model.pkl', undefined, /has no model.safetensors.*It holds "model.pkl"/],
])('a repository of %s, with the file %s, is refused with the reason', async (names, file, message) => {
  await expect(choose(names, { file })).rejects.toThrow(message);
});
