// Written by `tensorlane inspect --types` for "resnet", version 1.

/** One of the `instances` of signature "serving_default". */
export type ResnetInstance = Uint8Array | { b64: string };

/** One of the `predictions` of signature "serving_default". */
export type ResnetPrediction = {
  /** string [-1,5] */
  classes: string[];
  /** float32 [-1,5] */
  scores: number[];
};

/** The type argument of a `TensorlaneClient` that calls signature "serving_default". */
export type ResnetModel = {
  resnet: { instance: ResnetInstance; prediction: ResnetPrediction };
};
