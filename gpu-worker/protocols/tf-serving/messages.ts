// SHIM
export {
  decodePredictRequest,
  encodePredictRequest,
  encodePredictResponse,
  fromPredictMessage,
  fromSpecMessage,
  type ModelSpec,
  type ModelSpecMessage,
  type PredictRequest,
  type PredictRequestMessage,
  toSpecMessage,
} from '../../tensor/proto/serving.ts';
