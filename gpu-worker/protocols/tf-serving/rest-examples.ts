import { invalid } from '../../../contracts/errors.ts';
import { admit } from '../../servable/admit.ts';
import type { Servable } from '../../servable/servable.ts';
import { readFeatures } from '../../tensor/json/features.ts';
import { JsonReader, OPEN_LIST } from '../../tensor/json/reader.ts';
import { JsonWriter } from '../../tensor/json/writer.ts';
import { encodeExample } from '../../tensor/proto/example.ts';
import type { HttpReply, HttpRequest } from '../../transport/http/exchange.ts';
import {
  type Classification,
  classify,
  type ExampleCall,
  exampleSignature,
  type Method,
  regress,
} from './examples.ts';
import { inItem, readBody, readSignatureName } from './json-body.ts';
import { answer } from './rest-predict.ts';

export async function answerExamples(
  request: HttpRequest,
  servable: Servable,
  method: Method,
): Promise<HttpReply> {
  const { body, signal } = request;
  const call: ExampleCall = { ...admit(servable, () => readExamplesBody(body, servable, method)), signal };
  const writer = new JsonWriter(servable.config).raw('{"results":');
  if (method === 'regress') writer.flat(await regress(servable, call));
  else writeClassification(writer, await classify(servable, call), call.examples.length);
  return answer(servable, writer.raw('}').take());
}

function readExamplesBody(body: Buffer, servable: Servable, method: Method): ExampleCall {
  // Features are typed by the signature, which may be named after them.
  const readers: { context?: JsonReader; examples?: JsonReader } = {};
  let signatureName: string | undefined;
  readBody(body, '{"examples": [{"feature": value}]}', (key, reader) => {
    if (key === 'context' || key === 'examples') readers[key] = new JsonReader(body, reader.position);
    if (key === 'signature_name') signatureName = readSignatureName(reader);
    else reader.jumpValue();
  });

  const signature = exampleSignature(servable, method, signatureName);
  const context = readers.context && readFeatures(readers.context, signature.features);
  const list = readers.examples;
  if (list?.peek() !== OPEN_LIST)
    throw invalid(`${method} takes {"examples": [{"feature": value}]}, and "examples" is no list.`);
  const examples: Uint8Array[] = [];
  list.eachItem((index) => {
    try {
      examples.push(encodeExample(new Map([...(context ?? []), ...readFeatures(list, signature.features)])));
    } catch (error) {
      throw inItem('examples', index, error);
    }
  });
  return { signature, examples };
}

function writeClassification(
  writer: JsonWriter,
  { classCount, labels, scores }: Classification,
  rows: number,
): void {
  writer.raw('[');
  for (let row = 0; row < rows; row++) {
    writer.raw(row > 0 ? ',[' : '[');
    for (let column = 0; column < classCount; column++) {
      const index = row * classCount + column;
      writer.raw(column > 0 ? ',[' : '[');
      if (labels) writer.element(labels, index).raw(',');
      else writer.raw('"",');
      if (scores) writer.element(scores, index).raw(']');
      else writer.raw('0.0]');
    }
    writer.raw(']');
  }
  writer.raw(']');
}
