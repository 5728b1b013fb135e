// SHIM
export { countPredictions, writeOutputs, writePrediction } from './writer.ts';
