/** SmolLM2-135M-Instruct in both formats, with its engines and with what transformers itself answers. */
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { holdLlamaServer } from '../../gpu-worker/backends/generation/llama-server.ts';
import { createLogger } from '../../gpu-worker/platform/log.ts';
import { hubFolder } from './hub.ts';
import { fixtures } from './python.ts';
import { torchPython } from './torch-python.ts';

export interface LanguageModelFiles {
  /** The folder of the safetensors. */
  readonly repository: string;
  readonly gguf: string;
  /** As `test/fixtures/greedy-answers.py` writes them. */
  readonly answers: unknown;
  readonly python: string;
  readonly llamaServer: string;
}

/** Fetches and builds whatever is missing. Call it at the top of a test file, where no time limit applies. */
export async function languageModel(): Promise<LanguageModelFiles> {
  const repository = await hubFolder('HuggingFaceTB/SmolLM2-135M-Instruct');
  const python = await torchPython();
  const { program, release } = await holdLlamaServer('cpu', createLogger({ format: 'text', level: 'warn' }));
  release();
  const gguf = join(fixtures('gguf-model', python, [repository]), 'model.gguf');
  const answers = JSON.parse(
    readFileSync(join(fixtures('greedy-answers', python, [repository]), 'answers.json'), 'utf8'),
  );
  return { repository, gguf, answers, python, llamaServer: program };
}

/** The folder that holds the Python files of the pinned release of vLLM. */
export async function vllmSource(): Promise<string> {
  return fixtures('vllm-source', await torchPython());
}
