import { DATATYPES } from '../../models/config/triton/data-types.ts';
import type { DType } from '../../tensor/dtype.ts';
import { JsonWriter, type WrittenJson } from '../../tensor/json/writer.ts';
import type { NamedTensors, Shape } from '../../tensor/tensor.ts';

export interface ReplyHead {
  readonly id: string;
  readonly model: string;
  readonly version: number;
  readonly outputs: readonly OutputHead[];
  readonly strictJson: boolean | undefined;
}

export interface OutputHead {
  readonly name: string;
  readonly dtype: DType;
  readonly shape: Shape;
  /** For one whose data follows the JSON. */
  readonly binaryBytes: number | undefined;
}

/** The JSON of an infer reply. `inline` holds the outputs whose data goes in it. */
export function writeInferJson(head: ReplyHead, inline: NamedTensors): WrittenJson {
  const writer = new JsonWriter(head);
  // Text is gathered, and handed to the writer only where data interrupts it.
  let text = `{${head.id ? `"id":${JSON.stringify(head.id)},` : ''}`;
  text += `"model_name":${JSON.stringify(head.model)},"model_version":"${head.version}","outputs":[`;
  let comma = '';
  for (const { name, dtype, shape, binaryBytes } of head.outputs) {
    text += `${comma}{"name":${JSON.stringify(name)},"datatype":"${DATATYPES[dtype]}","shape":${JSON.stringify(shape)},`;
    comma = ',';
    const tensor = inline.get(name);
    if (tensor === undefined) {
      text += `"parameters":{"binary_data_size":${binaryBytes}}}`;
    } else {
      writer.raw(`${text}"data":`).flat(tensor);
      text = '}';
    }
  }
  return writer.raw(`${text}]}`).finish();
}
