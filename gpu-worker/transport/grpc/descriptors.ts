import protobuf, {
  type Enum,
  type Field,
  type Namespace,
  type ReflectionObject,
  type Service,
  type Type,
} from 'protobufjs';

/** A `FileDescriptorProto`, as a plain object. */
export interface FileDescriptor {
  readonly name: string;
  readonly package: string;
  readonly dependency: readonly string[];
  readonly [part: string]: unknown;
}

/** A type's place in this list, from 1, is its number in a descriptor. */
const TYPE_NUMBERS: readonly string[] = (
  'double float int64 uint64 int32 fixed64 fixed32 bool string group message bytes uint32 enum ' +
  'sfixed32 sfixed64 sint32 sint64'
).split(' ');
const LABEL = { single: 1, repeated: 3 } as const;

/**
 * Describes everything under `namespace`, as one file for each package. protobufjs's own descriptors lack the
 * dependencies and full type names that other languages' clients insist on.
 */
export function describePackages(namespace: Namespace): FileDescriptor[] {
  const inner = namespace.nestedArray.filter(isPackage).flatMap(describePackages);
  if (namespace.nestedArray.every(isPackage)) return inner;

  const used = new Set<string>();
  const nameOf = (type: ReflectionObject): string => {
    used.add(fileOf(type));
    return type.fullName;
  };
  const contents = {
    message_type: childrenOf(namespace, protobuf.Type).map((type) => describeMessage(type, nameOf)),
    enum_type: childrenOf(namespace, protobuf.Enum).map(describeEnum),
    service: childrenOf(namespace, protobuf.Service).map((service) => describeService(service, nameOf)),
  };
  const name = fileOf(namespace);
  used.delete(name);
  return [
    { name, package: namespace.fullName.slice(1), dependency: [...used], syntax: 'proto3', ...contents },
    ...inner,
  ];
}

/** The name of the file that describes `object`. */
export function fileOf(object: ReflectionObject): string {
  return isPackage(object) ? `${object.fullName.slice(1)}.proto` : fileOf(object.parent as Namespace);
}

/** Gives a type's full name, and notes that the file in hand depends on it. */
type NameOf = (type: ReflectionObject) => string;

function describeMessage(type: Type, nameOf: NameOf): object {
  const nested = childrenOf(type, protobuf.Type).map((inner) => describeMessage(inner, nameOf));
  const fields = type.fieldsArray.map((field) => {
    const place = { name: field.name, number: field.id };
    if (!(field instanceof protobuf.MapField)) {
      const oneof = field.partOf ? { oneof_index: type.oneofsArray.indexOf(field.partOf) } : {};
      return {
        ...place,
        label: field.repeated ? LABEL.repeated : LABEL.single,
        ...typeOf(field, nameOf),
        ...oneof,
      };
    }
    const name = `${field.name.replace(/(?:^|_)(.)/g, (_, letter) => letter.toUpperCase())}Entry`;
    const key = { name: 'key', number: 1, label: LABEL.single, type: typeNumber(field.keyType) };
    const value = { name: 'value', number: 2, label: LABEL.single, ...typeOf(field, nameOf) };
    nested.push({ name, field: [key, value], options: { map_entry: true } });
    return {
      ...place,
      label: LABEL.repeated,
      type: typeNumber('message'),
      type_name: `${type.fullName}.${name}`,
    };
  });
  return {
    name: type.name,
    field: fields,
    nested_type: nested,
    enum_type: childrenOf(type, protobuf.Enum).map(describeEnum),
    oneof_decl: type.oneofsArray.map(({ name }) => ({ name })),
  };
}

function typeOf({ type, resolvedType }: Pick<Field, 'type' | 'resolvedType'>, nameOf: NameOf): object {
  if (!resolvedType) return { type: typeNumber(type) };
  const kind = resolvedType instanceof protobuf.Enum ? 'enum' : 'message';
  return { type: typeNumber(kind), type_name: nameOf(resolvedType) };
}

function typeNumber(type: string): number {
  return TYPE_NUMBERS.indexOf(type) + 1;
}

function describeEnum({ name, values }: Enum): object {
  return { name, value: Object.entries(values).map(([name, number]) => ({ name, number })) };
}

function describeService({ name, methodsArray }: Service, nameOf: NameOf): object {
  const method = methodsArray.map((each) => ({
    name: each.name,
    input_type: nameOf(each.resolvedRequestType as Type),
    output_type: nameOf(each.resolvedResponseType as Type),
    client_streaming: each.requestStream,
    server_streaming: each.responseStream,
  }));
  return { name, method };
}

function isPackage(object: ReflectionObject): object is Namespace {
  return object.constructor === protobuf.Namespace || object instanceof protobuf.Root;
}

function childrenOf<T>(namespace: Namespace, kind: new (...args: never[]) => T): T[] {
  return (namespace.nestedArray as unknown[]).filter((child): child is T => child instanceof kind);
}
