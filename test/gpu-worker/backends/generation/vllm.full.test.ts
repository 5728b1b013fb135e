/** vLLM has not run here. What is sent to it is checked against the source of the pinned release. */
import { existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from '@jest/globals';
import { bodyOf, promptOf } from '../../../../gpu-worker/backends/generation/completions.ts';
import { readLanguageModel } from '../../../../gpu-worker/backends/generation/language-model.ts';
import {
  planEngine,
  VLLM_ENVIRONMENT,
  VLLM_VERSION,
  vllmArgs,
} from '../../../../gpu-worker/backends/generation/vllm.ts';
import { hubFolder } from '../../../support/hub.ts';
import { vllmSource } from '../../../support/language-model.ts';

const folder = await vllmSource();
const source = (path) => readFileSync(join(folder, 'vllm', path), 'utf8');
/** The annotated fields of a class. */
const fieldsOf = (path, name) =>
  [
    ...new RegExp(`^class ${name}\\b.*?(?=^class |^def |$(?!\n))`, 'ms')
      .exec(source(path))[0]
      .matchAll(/^ {4}(\w+): /gm),
  ].map(([, field]) => field);
const keysOf = (body) => Object.keys(JSON.parse(JSON.stringify(body)));

const smol = await readLanguageModel(await hubFolder('HuggingFaceTB/SmolLM2-135M-Instruct'));
const T4_BYTES = 15_360 * 2 ** 20;
const options = { runCode: true, gpu: { allowance: { modelBytes: 0.9 * T4_BYTES, totalBytes: T4_BYTES } } };
const argsFor = (changes) =>
  vllmArgs({ ...smol, ...changes }, planEngine(smol, options), 'engine.sock', options);
const after = (args, flag) => args[args.indexOf(flag) + 1];

test('the source is that of the pinned release, whose command can be run as a module', () => {
  expect(existsSync(join(folder, `vllm-${VLLM_VERSION}.dist-info`))).toBe(true);
  expect(source('entrypoints/cli/main.py')).toMatch(/if __name__ == "__main__":\s+main\(\)/);
});

test('every flag is one of vllm serve', () => {
  const front = ['BaseFrontendArgs', 'FrontendArgs'].flatMap((name) =>
    fieldsOf('entrypoints/common/cli_args.py', name),
  );
  const known = [
    ...front.map((field) => `--${field.replaceAll('_', '-')}`),
    ...[...source('engine/arg_utils.py').matchAll(/add_argument\(\s*"(--[\w-]+)"/g)].map(([, flag]) => flag),
  ];
  const args = argsFor({ config: { model_type: 'qwen3' }, chatTemplate: '<tool_call> enable_thinking' });
  const flags = args.filter((arg) => arg.startsWith('--'));
  expect(flags).toHaveLength(11);
  expect(known).toEqual(expect.arrayContaining(flags));
  expect(source('reasoning/__init__.py')).toContain(`"${after(args, '--reasoning-parser')}": (`);
  expect(source('config/model.py')).toContain(
    "-1 or 'auto' -> Automatically choose the maximum model length",
  );
});

test.each([
  ['hf', { describesToolCalls: true }],
  ['qwen3_coder', { chatTemplate: '<tool_call>\n<function=f>\n<parameter=p>' }],
  ['glm45', { chatTemplate: '<tool_call>f<arg_key>' }],
  ['hermes', { chatTemplate: '<tool_call>' }],
  ['mistral', { chatTemplate: '[TOOL_CALLS]' }],
  ['llama3_json', { chatTemplate: '<|start_header_id|>' }],
])('the parser of tool calls %s is chosen, and exists', (parser, changes) => {
  expect(after(argsFor(changes), '--tool-call-parser')).toBe(parser);
  expect(source('tool_parsers/__init__.py')).toContain(`"${parser}": (`);
});

test('on a T4 the type is left for vLLM to lower, and a second version has room', () => {
  expect(argsFor()).not.toContain('--dtype');
  expect(source('config/model.py')).toContain("Your device %s doesn't support %s. Falling back to %s");
  expect(after(argsFor(), '--gpu-memory-utilization')).toBe('0.450');
});

test('every variable is one that it reads', () => {
  const own = Object.keys(VLLM_ENVIRONMENT).filter((name) => name.startsWith('VLLM_'));
  expect(own).not.toEqual([]);
  for (const name of own) expect(source('envs.py')).toContain(`"${name}":`);
});

test('every field of a request is one that it reads', () => {
  const settings = {
    ...{
      maxTokens: 1,
      temperature: 1,
      topP: 1,
      topK: 1,
      minP: 0,
      seed: 1,
      stop: [],
      logitBias: {},
      logprobs: 1,
    },
    ...{ presencePenalty: 0, frequencyPenalty: 0, repetitionPenalty: 1, jsonSchema: {} },
  };
  const chat = {
    messages: [],
    tools: [],
    toolChoice: 'auto',
    parallelToolCalls: true,
    templateArguments: {},
  };
  for (const [path, name, body] of [
    ['openai/chat_completion/protocol.py', 'ChatCompletionRequest', bodyOf({ ...settings, ...chat })],
    ['openai/completion/protocol.py', 'CompletionRequest', bodyOf({ ...settings, prompt: '' })],
    ['serve/tokenize/protocol.py', 'TokenizeChatRequest', promptOf(chat)],
    ['serve/tokenize/protocol.py', 'TokenizeResponse', { count: 1, max_model_len: 1 }],
  ]) {
    expect(fieldsOf(`entrypoints/${path}`, name)).toEqual(expect.arrayContaining(keysOf(body)));
  }
});
