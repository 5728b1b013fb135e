import { readInferBody } from '../protocols/open-inference/infer-body.ts';
import { writeInferJson } from '../protocols/open-inference/infer-json.ts';
import { readPredictBody } from '../protocols/tf-serving/predict-body.ts';
import { writePredictJson } from '../protocols/tf-serving/predict-json.ts';
import { fitImageFile } from '../tensor/images/fit-image.ts';

/** What another thread can be asked to do. Each takes and returns plain data. */
export const JOBS = {
  readPredictBody,
  writePredictJson,
  readInferBody,
  writeInferJson,
  fitImageFile,
} as const;
