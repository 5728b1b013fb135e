import type { Root, Type } from 'protobufjs';
import { tensorflowSchema } from '../../tensor/proto/schema.ts';
import filesProto from './files.proto';
import servingProto from './serving.proto';

const WELL_KNOWN = `
  syntax = "proto3";
  package google.protobuf;
  message Any { string type_url = 1; bytes value = 2; }
  message Int64Value { int64 value = 1; }
  message BoolValue { bool value = 1; }`;

export const servingSchema: Root = tensorflowSchema(WELL_KNOWN, servingProto, filesProto);
servingSchema.resolveAll();

export function servingType(name: string): Type {
  return servingSchema.lookupType(`tensorflow.serving.${name}`);
}
