/** Parquet has had several ways to describe a list or a map. All store the same levels, so one can stand for all. */
import type { SchemaElement, SchemaTree } from 'hyparquet';
import { isMapLike } from 'hyparquet/src/schema.js';

/**
 * A column with its lists and maps in the form of today's specification, by its rules for older files. Each leaf keeps
 * the `path` that it has in the file.
 */
export function inStandardForm(node: SchemaTree): SchemaTree {
  const { element, children } = node;
  if (element.repetition_type === 'REPEATED')
    return listOf(node, { name: element.name, repetition_type: 'REQUIRED' }, asElement(node));

  const kind = element.converted_type ?? element.logical_type?.type;
  const [repeated] = children;
  if (kind === 'LIST' && repeated !== undefined) {
    const [only, another] = repeated.children;
    const isItselfTheElement =
      only === undefined ||
      another !== undefined ||
      only.element.repetition_type === 'REPEATED' ||
      ['array', `${element.name}_tuple`].includes(repeated.element.name);
    return listOf(node, element, isItselfTheElement ? asElement(repeated) : only);
  }
  if ((kind === 'MAP' || kind === 'MAP_KEY_VALUE') && repeated?.children.length === 2) {
    const pair = repeated.children.map((child, index) =>
      renamed(inStandardForm(child), index === 0 ? 'key' : 'value'),
    );
    const entries = { name: 'key_value', repetition_type: 'REPEATED', num_children: 2 } as const;
    const map = { ...element, converted_type: 'MAP' } as const;
    return { ...node, element: map, children: [{ ...repeated, element: entries, children: pair }] };
  }
  return { ...node, children: children.map(inStandardForm) };
}

/** The library makes a map an object, which turns every key into text. A list of entries has the same levels. */
export function withMapsAsLists(given: SchemaTree): SchemaTree {
  const node = { ...given, children: given.children.map(withMapsAsLists) };
  return isMapLike(given) ? listNode(node, node.element, asElement(node.children[0] as SchemaTree)) : node;
}

/** A leaf with its meaning taken off. The libraries cannot write INT96, which is stored as any 12 bytes are. */
export function asStored({ converted_type, logical_type, ...leaf }: SchemaElement): SchemaElement {
  return leaf.type === 'INT96' ? { ...leaf, type: 'FIXED_LEN_BYTE_ARRAY', type_length: 12 } : leaf;
}

export function elementsOf({ element, children }: SchemaTree): SchemaElement[] {
  return [element, ...children.flatMap(elementsOf)];
}

function listOf(node: SchemaTree, element: SchemaElement, item: SchemaTree): SchemaTree {
  return listNode(node, element, renamed(inStandardForm(item), 'element'));
}

function listNode(node: SchemaTree, element: SchemaElement, item: SchemaTree): SchemaTree {
  const list = { name: 'list', repetition_type: 'REPEATED', num_children: 1 } as const;
  return {
    ...node,
    element: { ...element, converted_type: 'LIST', num_children: 1 },
    children: [{ ...node, element: list, children: [item] }],
  };
}

function asElement(repeated: SchemaTree): SchemaTree {
  return { ...repeated, element: { ...repeated.element, repetition_type: 'REQUIRED' } };
}

function renamed(node: SchemaTree, name: string): SchemaTree {
  return { ...node, element: { ...node.element, name } };
}
