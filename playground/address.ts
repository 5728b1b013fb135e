/** What the page shows. All of it is in the URL's fragment, so a reload or a shared link shows the same. */
export type Address = ModelAddress | { readonly view: 'jobs'; readonly id?: string };

export interface ModelAddress {
  readonly view: 'models';
  /** Absent for the first model. */
  readonly name?: string;
  /** Absent for the version that unlabelled calls get. */
  readonly version?: number;
  /** Absent for the default signature. */
  readonly signature?: string;
}

export function hashOf(address: Address): string {
  const segment = (text?: string): string => (text === undefined ? '' : `/${encodeURIComponent(text)}`);
  if (address.view === 'jobs') return `#jobs${segment(address.id)}`;
  const query = new URLSearchParams();
  if (address.version !== undefined) query.set('version', String(address.version));
  if (address.signature !== undefined) query.set('signature', address.signature);
  return `#models${segment(address.name)}${query.size > 0 ? `?${query}` : ''}`;
}

export function addressOf(hash: string): Address {
  const [, view, segment, search] = /^#(models|jobs)(?:\/([^?]+))?\/?(?:\?(.*))?$/.exec(hash) ?? [];
  const name = segment && decodeOrKeep(segment);
  if (view === 'jobs') return { view, id: name };
  const query = new URLSearchParams(search);
  const version = query.get('version');
  return {
    view: 'models',
    name,
    version: version === null ? undefined : Number(version),
    signature: query.get('signature') ?? undefined,
  };
}

/** A link that was cut short may end in half an escape. */
function decodeOrKeep(segment: string): string {
  try {
    return decodeURIComponent(segment);
  } catch {
    return segment;
  }
}
