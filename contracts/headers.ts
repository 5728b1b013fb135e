/** Follows one request from the gateway to the worker, and into the logs of both. */
export const REQUEST_ID_HEADER = 'x-request-id';

/** Names the version of the model that gave an answer. */
export const MODEL_VERSION_HEADER = 'x-model-version';
