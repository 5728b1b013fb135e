import { invalid, quote, quoteAll } from '../../../contracts/errors.ts';
import { decodeSegment } from '../../../contracts/http/path-segment.ts';
import type { Metrics } from '../../platform/metrics.ts';
import type { Catalog, ModelRef } from '../../repository/catalog.ts';
import { jsonReply, type Router } from '../../transport/http/exchange.ts';
import { metadataJson, settledRef } from './metadata.ts';
import type { Use } from './monitor.ts';
import { answerExamples } from './rest-examples.ts';
import { predict } from './rest-predict.ts';
import { modelStatus } from './status.ts';

// Some clients percent-encode the colon.
const ROUTE =
  /^\/v1\/models\/([^/:]+?)(?:\/versions\/(\d+)|\/labels\/([^/:]+?))?(?:(?::|%3A)(predict|classify|regress)|\/(metadata))?$/i;

/** TensorFlow Serving's REST API. */
export function tfServingRouter(catalog: Catalog, use: Use, metrics: Metrics): Router {
  return (request) => {
    const { method, path } = request;
    if (!/^\/v1\//i.test(path)) return undefined;
    const [matched, name = '', version, label, verb, metadata] = ROUTE.exec(path) ?? [];
    if (matched === undefined || method !== (verb === undefined ? 'GET' : 'POST')) {
      throw invalid(
        /^\/v1\/models\/?$/.test(path)
          ? `Missing model name in request. Known models: ${quoteAll(catalog.list().map((model) => model.name))}.`
          : `Malformed request: ${method} ${quote(path, 200).slice(1, -1)}. Use POST /v1/models/NAME:predict, ` +
              ':classify or :regress, or GET /v1/models/NAME or /v1/models/NAME/metadata.',
      );
    }

    const ref: ModelRef = {
      name: decodeSegment(name),
      version: version === undefined ? undefined : Number(version),
      label: label && decodeSegment(label),
    };
    switch ((verb ?? metadata)?.toLowerCase()) {
      case 'predict':
        return use('REST', 'Predict', ref, (servable) => predict(request, servable, metrics));
      case 'classify':
        return use('REST', 'Classify', ref, (servable) => answerExamples(request, servable, 'classify'));
      case 'regress':
        return use('REST', 'Regress', ref, (servable) => answerExamples(request, servable, 'regress'));
      case 'metadata':
        return catalog.use(settledRef(catalog, ref), async (servable) => jsonReply(metadataJson(servable)));
      default:
        return jsonReply(modelStatus(catalog, ref));
    }
  };
}
