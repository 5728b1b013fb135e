import type { Root } from 'protobufjs';
import { grpcCodeOf, quote, TensorlaneError } from '../../../contracts/errors.ts';
import { describePackages, type FileDescriptor, fileOf } from './descriptors.ts';
import reflectionProto from './reflection.proto';
import { type GrpcService, parseProtos, plain } from './service.ts';

interface ReflectionRequest {
  readonly host: string;
  readonly question?: string;
  readonly file_by_filename?: string;
  readonly file_containing_symbol?: string;
  readonly all_extension_numbers_of_type?: string;
}

/** Lets tools such as grpcurl list and call `services`. Clients are split between two names for one protocol. */
export function reflectionServices(services: readonly GrpcService[]): GrpcService[] {
  const roots = [...new Set(services.map(({ definition }) => definition.root))];

  function answer(request: ReflectionRequest): object {
    if (request.question === 'list_services') {
      const service = services.map(({ definition }) => ({ name: definition.fullName.slice(1) }));
      return { list_services_response: { service } };
    }
    const { file_by_filename: filename, all_extension_numbers_of_type: extended } = request;
    const symbol = request.file_containing_symbol ?? extended ?? '';
    for (const root of roots) {
      const files = filesFor(root, filename ?? fileContaining(root, symbol));
      if (files.length === 0) continue;
      if (extended !== undefined) return { all_extension_numbers_response: { base_type_name: extended } };
      return { file_descriptor_response: { file_descriptor_proto: files } };
    }
    const error = new TensorlaneError('not-found', `nothing here is called ${quote(filename ?? symbol)}`);
    return { error_response: { error_code: grpcCodeOf(error), error_message: error.message } };
  }

  return ['v1', 'v1alpha'].map((version) => {
    const proto = reflectionProto.replace('grpc.reflection.v1', `grpc.reflection.${version}`);
    const definition = parseProtos(proto).lookupService('ServerReflection');
    const ServerReflectionInfo = plain(definition, 'ServerReflectionInfo', (request: ReflectionRequest) => ({
      valid_host: request.host,
      original_request: request,
      ...answer(request),
    }));
    return { definition, methods: { ServerReflectionInfo } };
  });
}

function fileContaining(root: Root, symbol: string): string | undefined {
  let found: ReturnType<Root['get']> = root;
  for (const name of symbol.split('.')) found = found && 'get' in found ? (found as Root).get(name) : null;
  return found?.fullName === `.${symbol}` ? fileOf(found) : undefined;
}

/** The named file first, then all that it depends on. */
function filesFor(root: Root, name: string | undefined): FileDescriptor[] {
  const all = describePackages(root);
  const wanted = new Set(all.filter((file) => file.name === name));
  for (const { dependency } of wanted) {
    for (const file of all) if (dependency.includes(file.name)) wanted.add(file);
  }
  return [...wanted];
}
