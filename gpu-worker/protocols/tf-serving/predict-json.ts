import { countPredictions, writeOutputs, writePrediction } from '../../tensor/json/predictions.ts';
import { JsonWriter, type WrittenJson } from '../../tensor/json/writer.ts';
import type { NamedTensors } from '../../tensor/tensor.ts';
import type { PredictBody } from './predict-body.ts';

/** The answer to a predict request, from the outputs of each of its groups. */
export function writePredictJson(
  format: PredictBody['format'],
  answers: readonly NamedTensors[],
  strictJson: boolean | undefined,
): WrittenJson {
  const writer = new JsonWriter({ strictJson });
  if (format === 'inputs') {
    writeOutputs(writer.raw('{"outputs":'), answers[0] as NamedTensors);
    return writer.raw('}').finish();
  }

  let written = 0;
  writer.raw('{"predictions":[');
  for (const outputs of answers) {
    const rows = countPredictions(outputs);
    for (let row = 0; row < rows; row++)
      writePrediction(written++ > 0 ? writer.raw(',') : writer, outputs, row);
  }
  return writer.raw(']}').finish();
}
