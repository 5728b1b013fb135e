// SHIM
export { type Choices, chooseSignature, defaultSignature, takesStrings } from './call.ts';
