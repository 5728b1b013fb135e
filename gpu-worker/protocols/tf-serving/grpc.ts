import { invalid, quoteAll } from '../../../contracts/errors.ts';
import type { Logger } from '../../platform/log.ts';
import type { Repository } from '../../repository/repository.ts';
import { admit } from '../../servable/admit.ts';
import { decodeMessage } from '../../tensor/proto/schema.ts';
import { type GrpcMethod, type GrpcService, plain } from '../../transport/grpc/service.ts';
import {
  callExamples,
  callMultiInference,
  callPredict,
  type ExamplesRequest,
  type MultiInferenceRequest,
  specOfTasks,
} from './calls.ts';
import type { Method } from './examples.ts';
import {
  decodePredictRequest,
  fromSpecMessage,
  type ModelSpec,
  type ModelSpecMessage,
  type PredictRequest,
  toSpecMessage,
} from './messages.ts';
import { metadataMessage, settledRef } from './metadata.ts';
import { type ModelServerConfig, toNamedModels } from './model-config.ts';
import type { Use } from './monitor.ts';
import { servingSchema, servingType } from './schema.ts';
import { modelStatus } from './status.ts';

export interface TfServingGrpcOptions {
  readonly use: Use;
  readonly log: Logger;
  /** Answers in `tensor_content`, in place of the typed lists. */
  readonly asContent?: boolean;
}

interface AboutModel {
  readonly model_spec: ModelSpecMessage | null;
}

/** TensorFlow Serving's `PredictionService` and `ModelService`. */
export function tfServingServices(repository: Repository, options: TfServingGrpcOptions): GrpcService[] {
  return [predictionService(repository, options), modelService(repository, options.log)];
}

function predictionService(repository: Repository, { use, asContent }: TfServingGrpcOptions): GrpcService {
  const definition = servingSchema.lookupService('PredictionService');
  const withExamples = (method: Method, api: string, message: string): GrpcMethod => {
    return async (bytes, { signal }) => {
      const decode = (): ExamplesRequest => decodeMessage(servingType(`${message}Request`), bytes);
      const response = await use('GRPC', api, specIn(bytes, `${message}Request`), async (servable) =>
        callExamples(servable, method, admit(servable, decode), { signal }),
      );
      return { body: [servingType(`${message}Response`).encode(response).finish()] };
    };
  };
  const methods: Record<string, GrpcMethod> = {
    Predict: async (bytes, { signal }) => {
      const decode = (): PredictRequest => decodePredictRequest(bytes);
      return {
        body: [
          await use('GRPC', 'Predict', specIn(bytes, 'PredictRequest'), async (servable) =>
            callPredict(servable, admit(servable, decode), { signal, asContent }),
          ),
        ],
      };
    },
    Classify: withExamples('classify', 'Classify', 'Classification'),
    Regress: withExamples('regress', 'Regress', 'Regression'),
    MultiInference: async (bytes, { signal }) => {
      const request = decodeMessage<MultiInferenceRequest>(servingType('MultiInferenceRequest'), bytes);
      const ref = named(specOfTasks(request));
      const response = await use('GRPC', 'MultiInference', ref, (servable) =>
        callMultiInference(servable, request, { signal }),
      );
      return { body: [servingType('MultiInferenceResponse').encode(response).finish()] };
    },
    GetModelMetadata: plain<AboutModel & { metadata_field: string[] }>(
      definition,
      'GetModelMetadata',
      (request) => {
        const fields = request.metadata_field;
        if (fields.length === 0 || fields.some((field) => field !== 'signature_def')) {
          throw invalid(`"metadata_field" must list "signature_def", and it lists ${quoteAll(fields)}.`);
        }
        return repository.use(
          settledRef(repository, named(fromSpecMessage(request.model_spec))),
          async (servable) => ({
            model_spec: toSpecMessage({ name: servable.name, version: servable.version }),
            metadata: metadataMessage(servable),
          }),
        );
      },
    ),
  };
  return { definition, methods };
}

function modelService(repository: Repository, log: Logger): GrpcService {
  const definition = servingSchema.lookupService('ModelService');
  const methods: Record<string, GrpcMethod> = {
    GetModelStatus: plain<AboutModel>(definition, 'GetModelStatus', ({ model_spec }) =>
      modelStatus(repository, named(fromSpecMessage(model_spec))),
    ),
    HandleReloadConfigRequest: plain<{ config: ModelServerConfig | null }>(
      definition,
      'HandleReloadConfigRequest',
      async ({ config }) => {
        await repository.replaceModels(toNamedModels(config ?? {}, 'config', log));
        return { status: {} };
      },
    ),
  };
  return { definition, methods };
}

/** Reads a request's first field alone, which is all that a request for a model's status has. */
function specIn(bytes: Uint8Array, name: string): ModelSpec {
  return named(
    fromSpecMessage(decodeMessage<AboutModel>(servingType('GetModelStatusRequest'), bytes, name).model_spec),
  );
}

function named(spec: ModelSpec): ModelSpec {
  if (spec.name === '') throw invalid('Missing ModelSpec: set "model_spec.name" to the name of a model.');
  return spec;
}
