// SHIM
export { fromHalfBits, type HalfDType, isHalf, toHalfBits } from './dtype.ts';
export { numbersOf } from './tensor.ts';
