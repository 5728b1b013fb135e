import protobuf, { type Namespace, type ReflectionObject, type Root, type Type } from 'protobufjs';
import descriptor from 'protobufjs/ext/descriptor/index.js';
import { grpcCodeOf, quote, TensorlaneError } from '../../../contracts/errors.ts';
import reflectionProto from './reflection.proto';
import { type GrpcService, parseProtos, plain } from './service.ts';

interface ReflectionRequest {
  readonly host: string;
  readonly question?: string;
  readonly file_by_filename?: string;
  readonly file_containing_symbol?: string;
  readonly all_extension_numbers_of_type?: string;
}

/** As much of protobuf's descriptors as is read or changed here. */
interface FileDescriptor {
  name: string;
  dependency: string[];
  readonly package: string;
  readonly messageType: readonly MessageDescriptor[];
}

interface MessageDescriptor {
  name: string;
  readonly field: readonly { readonly name: string; typeName?: string }[];
  readonly nestedType: readonly MessageDescriptor[];
  readonly options?: { readonly mapEntry?: boolean };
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
      const files = filesFor(root, filename ?? fileOf(find(root, symbol)));
      if (files.length === 0) continue;
      if (extended !== undefined) return { all_extension_numbers_response: { base_type_name: extended } };
      const encoded = files.map((file) => descriptor.FileDescriptorProto.encode(file).finish());
      return { file_descriptor_response: { file_descriptor_proto: encoded } };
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

/** Unlike `Root.lookup`, this takes only a full name. */
function find(root: Root, symbol: string): ReflectionObject | null {
  let found: ReflectionObject | null = root;
  for (const name of symbol.split('.')) found = found instanceof protobuf.Namespace ? found.get(name) : null;
  return found?.fullName === `.${symbol}` ? found : null;
}

/** The name of the file that describes `object`. There is one file for each package. */
function fileOf(object: ReflectionObject | null): string {
  if (object === null) return '';
  const isPackage = object.constructor === protobuf.Namespace || object instanceof protobuf.Root;
  return isPackage ? `${object.fullName.slice(1)}.proto` : fileOf(object.parent);
}

/** The named file first, then all that it depends on. */
function filesFor(root: Root, name: string): FileDescriptor[] {
  const all = describeFiles(root);
  const wanted = new Set(all.filter((file) => file.name === name));
  for (const { dependency } of wanted) {
    for (const file of all) if (dependency.includes(file.name)) wanted.add(file);
  }
  return [...wanted];
}

/** protobufjs leaves out the dependencies and the names that other languages' clients insist on, so they are added. */
function describeFiles(root: Root): FileDescriptor[] {
  const described = root as unknown as { toDescriptor(syntax: string): { file: FileDescriptor[] } };
  const files = described.toDescriptor('proto3').file;
  for (const file of files) {
    const namespace = (find(root, file.package) ?? root) as Namespace;
    const methods = namespace.nestedArray.flatMap((each) =>
      each instanceof protobuf.Service ? each.methodsArray : [],
    );
    const used = [
      ...file.messageType.flatMap((message) => completeNames(message, namespace)),
      ...methods.flatMap((method) => [method.resolvedRequestType, method.resolvedResponseType]),
    ];
    file.name = fileOf(namespace);
    file.dependency = [...new Set(used.map(fileOf))].filter((name) => name !== file.name);
  }
  return files;
}

/** Gives a message's fields their full type names, and its maps their standard ones. Returns the types that it uses. */
function completeNames(message: MessageDescriptor, parent: Namespace): ReflectionObject[] {
  const type = parent.get(message.name) as Type;
  const used = message.nestedType.flatMap((inner) =>
    inner.options?.mapEntry ? [] : completeNames(inner, type),
  );
  for (const field of message.field) {
    const entry = message.nestedType.find(
      ({ name, options }) => options?.mapEntry && name === field.typeName,
    );
    if (entry !== undefined) {
      entry.name = `${field.name.replace(/(?:^|_)(.)/g, (_, letter) => letter.toUpperCase())}Entry`;
      field.typeName = `${type.fullName}.${entry.name}`;
    }
    const resolvedType = type.fields[field.name]?.resolvedType;
    if (!resolvedType) continue;
    (entry?.field[1] ?? field).typeName = resolvedType.fullName;
    used.push(resolvedType);
  }
  return used;
}
