import { encodePredictResponse } from '../../protocols/tf-serving/messages.ts';
import type { Signature } from '../../tensor/signature.ts';
import { mapTensors, type Tensor } from '../../tensor/tensor.ts';
import type { Layout } from '../layout.ts';
import type { InputRecord } from '../records.ts';
import type { ScoringModel } from '../scoring/scoring-model.ts';
import { CsvWriter } from './csv.ts';
import { JsonLinesWriter } from './json-lines.ts';
import { wantedOutputs } from './output-layout.ts';
import type { Prediction, ResultWriter } from './result-writer.ts';

export async function createWriter(
  layout: Layout,
  servable: ScoringModel,
  signature: Signature,
  file?: string,
): Promise<ResultWriter> {
  if (layout.output === 'csv') return new CsvWriter(layout.style);
  if (layout.output === 'pb') return responseWriter(servable, signature);
  if (layout.output === 'parquet' && layout.format === 'parquet') {
    const { ParquetResultWriter } = await import('./parquet.ts');
    return new ParquetResultWriter(layout, wantedOutputs(signature, servable.config));
  }
  return new JsonLinesWriter({ strictJson: servable.config.strictJson, file });
}

/** A request is one record, whose one row is the whole of each output. */
function responseWriter({ name, version }: ScoringModel, signature: Signature): ResultWriter {
  const responses: Uint8Array[] = [];
  return {
    length: 0,
    add(_number: number, record: InputRecord, prediction: Prediction): void {
      const outputs = mapTensors(
        prediction.outputs,
        (tensor) => ({ ...tensor, shape: tensor.shape.slice(1) }) as Tensor,
      );
      const spec = { name, version, signature: (record.signature ?? signature).name };
      responses.push(encodePredictResponse(spec, outputs));
    },
    take: (): Uint8Array[] => responses.splice(0),
  };
}
