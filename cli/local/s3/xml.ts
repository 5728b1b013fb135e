export interface XmlFields {
  readonly [name: string]: string | number | boolean | undefined | XmlFields | readonly XmlFields[];
}

const ENTITIES: Readonly<Record<string, string>> = { amp: '&', lt: '<', gt: '>', quot: '"', apos: "'" };

/** A list becomes one element for each item. */
export function xmlDocument(root: string, fields: XmlFields): string {
  return `<?xml version="1.0" encoding="UTF-8"?>\n${element(root, fields)}`;
}

function element(name: string, value: XmlFields[string]): string {
  if (value === undefined) return '';
  if (Array.isArray(value)) return value.map((item) => element(name, item)).join('');
  const content =
    typeof value === 'object'
      ? Object.entries(value)
          .map(([child, childValue]) => element(child, childValue))
          .join('')
      : String(value).replace(/[&<>\r\n]/g, (character) => `&#${character.charCodeAt(0)};`);
  return `<${name}>${content}</${name}>`;
}

/** The text of each element with this name. S3's request bodies are flat enough to need no more. */
export function textsOf(xml: string, name: string): string[] {
  return Array.from(xml.matchAll(new RegExp(`<${name}>([^<]*)</${name}>`, 'g')), ([, text = '']) =>
    text.replace(/&(#x[0-9a-f]{1,5}|#\d{1,6}|\w+);/gi, (whole: string, entity: string): string =>
      entity.startsWith('#')
        ? String.fromCodePoint(Number(`0${entity.slice(1)}`))
        : (ENTITIES[entity] ?? whole),
    ),
  );
}
