// Written by `tensorlane inspect --types` for "minilm", version 1.

/** One of the `instances` of signature "serving_default". */
export type MinilmInstance = string;

/** One of the `predictions` of signature "serving_default". */
export type MinilmPrediction = number[];

/** The type argument of a `TensorlaneClient` that calls signature "serving_default". */
export type MinilmModel = {
  minilm: { instance: MinilmInstance; prediction: MinilmPrediction };
};
