export type Child = Node | string | false | undefined | readonly Child[];

type Properties<Tag extends keyof HTMLElementTagNameMap> = Partial<
  Omit<HTMLElementTagNameMap[Tag], 'innerHTML' | 'outerHTML' | 'style'>
>;

/** Builds an element. Strings become text, never markup, and the page's policy forbids any other way in. */
export function h<Tag extends keyof HTMLElementTagNameMap>(
  tag: Tag,
  properties: Properties<Tag> | string,
  ...children: Child[]
): HTMLElementTagNameMap[Tag] {
  const element = document.createElement(tag);
  if (typeof properties !== 'string') Object.assign(element, properties);
  else if (properties) element.className = properties;
  return fill(element, ...children);
}

export function fill<Parent extends Element>(parent: Parent, ...children: Child[]): Parent {
  const flat = (children as unknown[]).flat(Infinity) as Exclude<Child, readonly Child[]>[];
  parent.replaceChildren(...flat.filter((child) => child !== undefined && child !== false));
  return parent;
}

export interface Region {
  readonly element: HTMLElement;
  /** Fills the element, unless `key` is the last one. So what has not changed keeps its focus and selected text. */
  show(key: unknown, content: () => Child): void;
}

export function region(className = ''): Region {
  const element = h('div', className);
  let shown: unknown = element;
  function show(key: unknown, content: () => Child): void {
    if (key === shown) return;
    shown = key;
    fill(element, content());
  }
  return { element, show };
}

const ICONS = {
  logo: 'M7 6h13M4 12h11M10 18h10',
  image:
    'M5 4h14a2 2 0 0 1 2 2v12a2 2 0 0 1-2 2H5a2 2 0 0 1-2-2V6a2 2 0 0 1 2-2zM3 17l5-5 4 4 3-3 6 5M15.5 8.5h.01',
  audio: 'M4 10v4M8 7v10M12 4v16M16 8v8M20 11v2',
  chat: 'M5 5h14a2 2 0 0 1 2 2v8a2 2 0 0 1-2 2h-8l-4 3v-3H5a2 2 0 0 1-2-2V7a2 2 0 0 1 2-2z',
  bars: 'M4 6h16M4 12h10M4 18h5',
  jobs: 'M12 3l9 5-9 5-9-5zM3 12.5l9 5 9-5M3 17l9 5 9-5',
  code: 'M8 7l-5 5 5 5M16 7l5 5-5 5',
  warning: 'M12 4l9 16H3zM12 10v4M12 17h.01',
  lock: 'M6 11h12v9H6zM8 11V8a4 4 0 0 1 8 0v3',
} as const;

export function icon(name: keyof typeof ICONS): SVGElement {
  const namespace = 'http://www.w3.org/2000/svg';
  const svg = document.createElementNS(namespace, 'svg');
  svg.setAttribute('viewBox', '0 0 24 24');
  svg.ariaHidden = 'true';
  svg.appendChild(document.createElementNS(namespace, 'path')).setAttribute('d', ICONS[name]);
  return svg;
}

/** A row of buttons of which one is chosen. It calls `choose` at once, and on every change. */
export function tabs<Name extends string>(
  names: readonly Name[],
  choose: (name: Name) => void,
  first = names[0],
): HTMLElement {
  const select = (chosen: Name): void => {
    for (const button of buttons) button.ariaPressed = String(button.textContent === chosen);
    choose(chosen);
  };
  const buttons = names.map((name) => h('button', { type: 'button', onclick: () => select(name) }, name));
  if (first !== undefined) select(first);
  return h('div', { className: 'tabs', role: 'group', hidden: names.length < 2 }, buttons);
}

export function card(title: string, tools: Child, ...body: Child[]): HTMLElement {
  const header = h('header', '', h('h2', '', title), tools);
  return h('section', { className: 'card', ariaLabel: title }, header, body);
}

/** An error, or a warning of something that stops nothing. */
export function notice(text: string, kind: 'error' | 'warning' = 'error'): HTMLElement {
  return h('p', { className: `notice ${kind}`, role: kind === 'error' ? 'alert' : 'status' }, text);
}

export function blank(iconName: Parameters<typeof icon>[0], title: string, ...hint: Child[]): HTMLElement {
  return h('div', 'blank', icon(iconName), h('strong', '', title), h('span', '', hint));
}

/** A bar that is filled to `fraction`. */
export function meter(fraction: number, label: string): HTMLElement {
  const percent = Math.max(0, Math.min(1, fraction || 0)) * 100;
  const bar = h('i', '');
  bar.style.width = `${percent}%`;
  const ariaValueNow = percent.toFixed(0);
  return h('div', { className: 'meter', role: 'meter', ariaLabel: label, ariaValueNow }, bar);
}

export function download(name: string, content: Blob | string): void {
  // With any other type, the browser may add an extension to the name.
  const href = URL.createObjectURL(new Blob([content], { type: 'application/octet-stream' }));
  h('a', { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
