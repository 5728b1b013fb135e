import { randomFillSync } from 'node:crypto';
import { invalid, kindOf, messageOf, quote, TensorlaneError } from '../../../contracts/errors.ts';
import { fromConfigType } from '../../config/triton/data-types.ts';
import type { WarmUpInputMessage } from '../../config/triton/triton-config.ts';
import { bytesOf, concatRows, type Tensor, zeros } from '../../tensor/tensor.ts';
import type { Caller } from '../call.ts';
import type { ReadBeside } from './apply-config.ts';
import { callByContract } from './call.ts';
import { type Contract, contractOf } from './contract.ts';
import { checkedCount, fromRaw } from './raw-tensor.ts';

/** Runs the config's `model_warmup` samples. As in Triton, one that fails, fails the load. */
export async function runTritonSamples(caller: Caller, readFile: ReadBeside): Promise<void> {
  const samples = caller.servable.config.triton?.message.model_warmup ?? [];
  for (const { name = '', batch_size: rows = 0, count, inputs: written = {} } of samples) {
    // Triton also skips a sample whose batch size is 0.
    if (rows === 0) continue;
    const contract = contractOf(caller.servable);
    try {
      const inputs = new Map<string, Tensor>();
      for (const [input, sample] of Object.entries(written)) {
        inputs.set(input, await sampleTensor(contract, input, sample, rows, readFile));
      }
      for (let run = 0; run < (count || 1); run++) {
        await callByContract(caller, contract, { inputs, priority: 'background' });
      }
    } catch (cause) {
      const message = `model_warmup ${quote(name)} failed: ${messageOf(cause)}`;
      throw new TensorlaneError(kindOf(cause), message, { cause });
    }
  }
}

async function sampleTensor(
  { batched }: Contract,
  name: string,
  { data_type, dims = [], zero_data, random_data, input_data_file: file }: WarmUpInputMessage,
  rows: number,
  readFile: ReadBeside,
): Promise<Tensor> {
  const dtype = fromConfigType(data_type);
  if (dtype === undefined || !(zero_data || random_data || file)) {
    const needs = 'data_type, and one of zero_data, random_data and input_data_file';
    throw invalid(`input ${quote(name)} needs ${needs}`);
  }
  const shape = batched ? [rows, ...dims] : dims;
  checkedCount({ name, dtype, shape });

  if (file) {
    // The file holds one row.
    const bytes = Buffer.from(await readFile(`warmup/${file}`));
    const row = fromRaw({ name, dtype, shape: batched ? [1, ...dims] : dims }, bytes);
    return batched ? concatRows(new Array(rows).fill(row)) : row;
  }
  const tensor = zeros(dtype, shape);
  if (random_data && tensor.dtype !== 'string' && tensor.dtype !== 'bool') randomFillSync(bytesOf(tensor));
  return tensor;
}
