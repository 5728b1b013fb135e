export type { FleetSummary } from '../contracts/http/gateway-api.ts';
export type { Datatype, InputTensor, NumericData, OutputTensor } from './binary-tensors.ts';
export {
  type CallOptions,
  type ClientOptions,
  type InferOptions,
  type ModelMetadata,
  type ModelTypes,
  type PredictOptions,
  TensorlaneClient,
  type TensorMetadata,
} from './client.ts';
export {
  type AwsCredentials,
  ConnectionError,
  type Renewable,
  RequestError,
  type RequestOptions,
} from './connection.ts';
