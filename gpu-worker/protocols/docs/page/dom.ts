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
  Object.assign(
    element,
    typeof properties === 'string' ? properties && { className: properties } : properties,
  );
  return fill(element, ...children);
}

export function fill<Parent extends Element>(parent: Parent, ...children: Child[]): Parent {
  const flat = (children as unknown[]).flat(Infinity) as Exclude<Child, readonly Child[]>[];
  parent.replaceChildren(...flat.filter((child) => child !== undefined && child !== false));
  return parent;
}

const ICONS = {
  logo: 'M7 6h13M4 12h11M10 18h10',
  image:
    'M5 4h14a2 2 0 0 1 2 2v12a2 2 0 0 1-2 2H5a2 2 0 0 1-2-2V6a2 2 0 0 1 2-2zM3 17l5-5 4 4 3-3 6 5M15.5 8.5h.01',
  bars: 'M4 6h16M4 12h10M4 18h5',
  jobs: 'M12 3l9 5-9 5-9-5zM3 12.5l9 5 9-5M3 17l9 5 9-5',
  code: 'M8 7l-5 5 5 5M16 7l5 5-5 5',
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
  return h(
    'section',
    { className: 'card', ariaLabel: title },
    h('header', '', h('h2', '', title), tools),
    body,
  );
}

export function notice(text: string): HTMLElement {
  return h('p', { className: 'notice', role: 'alert' }, text);
}

export function blank(picture: Parameters<typeof icon>[0], title: string, ...hint: Child[]): HTMLElement {
  return h('div', 'blank', icon(picture), h('strong', '', title), h('span', '', hint));
}

/** A bar that is filled to `fraction`. */
export function meter(fraction: number, label: string): HTMLElement {
  const percent = Math.max(0, Math.min(1, fraction || 0)) * 100;
  const bar = h('i', '');
  bar.style.width = `${percent}%`;
  return h(
    'div',
    { className: 'meter', role: 'meter', ariaLabel: label, ariaValueNow: percent.toFixed(0) },
    bar,
  );
}
