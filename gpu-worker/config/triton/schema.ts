import protobuf, { type Type } from 'protobufjs';
import modelConfigProto from './model-config.proto';

let type: Type | undefined;

/** The type of `config.pbtxt`, parsed on first use. */
export function configType(): Type {
  type ??= protobuf.parse(modelConfigProto, { keepCase: true }).root.resolveAll().lookupType('ModelConfig');
  return type;
}
