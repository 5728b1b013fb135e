import { type ModelHealth, problemOf, whyUnavailable } from '../contracts/fleet/model-descriptions.ts';
import { type Address, hashOf } from './address.ts';
import { BASE_URL, getText, hasToken, type ServerStatus } from './api.ts';
import { download, fill, h, icon } from './dom.ts';

/** With more models than this, the list gets a filter. */
const FEW_MODELS = 12;

export interface NavView {
  readonly element: HTMLElement;
  update(address: Address, status: ServerStatus): void;
  clear(): void;
}

export function navView(actions: { signOut(): void; fail(error: unknown): void }): NavView {
  const list = h('div', 'models');
  const filter = h('input', { type: 'search', placeholder: 'Filter', ariaLabel: 'Filter models' });
  const jobs = h('a', { href: hashOf({ view: 'jobs' }) }, icon('jobs'), 'Batch jobs');
  const openApi = h('a', { href: `${BASE_URL}/openapi.json` }, icon('code'), 'OpenAPI');
  const signOut = h('a', { href: '#', onclick: actions.signOut }, icon('lock'), 'Sign out');
  const parts = [h('h2', '', 'Models'), filter, list, h('div', 'more', jobs, openApi, signOut)];
  const element = h('nav', '');
  let links = new Map<string, HTMLAnchorElement>();

  openApi.onclick = (event): void => {
    // A plain link would not carry the token.
    if (!hasToken()) return;
    event.preventDefault();
    getText('/openapi.json').then((json) => download('openapi.json', json), actions.fail);
  };
  const applyFilter = (): void => {
    for (const [name, link] of links) link.hidden = !name.toLowerCase().includes(filter.value.toLowerCase());
  };
  filter.oninput = applyFilter;

  function update(address: Address, { models, gateway }: ServerStatus): void {
    if (!element.hasChildNodes()) fill(element, parts);
    filter.hidden = models.length <= FEW_MODELS && filter.value === '';
    jobs.hidden = !gateway;
    jobs.ariaCurrent = address.view === 'jobs' ? 'page' : null;
    signOut.hidden = !hasToken();

    const names = models.map(({ name }) => name);
    if (JSON.stringify(names) !== JSON.stringify([...links.keys()])) {
      links = new Map(names.map((name) => [name, links.get(name) ?? modelLink(name)]));
      fill(list, [...links.values()]);
      applyFilter();
    }
    for (const model of models) {
      const link = links.get(model.name) as HTMLAnchorElement;
      const isCurrent = address.view === 'models' && address.name === model.name;
      if (isCurrent && link.ariaCurrent === null)
        link.scrollIntoView({ block: 'nearest', inline: 'nearest' });
      link.ariaCurrent = isCurrent ? 'page' : null;
      mark(link, model);
    }
  }
  return { element, update, clear: () => fill(element) };
}

function modelLink(name: string): HTMLAnchorElement {
  const href = hashOf({ view: 'models', name });
  return h('a', { href, ariaLabel: name }, h('bdi', '', name), h('span', 'mark'));
}

/** The link's name stays the model's own. Its title, which screen readers also give, says what the mark means. */
function mark(link: HTMLAnchorElement, model: ModelHealth): void {
  const refusal = whyUnavailable(model);
  const problem = refusal ?? model.reason ?? model.versions.map(problemOf).find(Boolean);
  const isOnItsWay = model.reason === undefined && model.versions.some(({ state }) => state === 'loading');
  link.title = problem ?? model.name;
  Object.assign(link.lastElementChild as HTMLElement, {
    className: refusal ? 'mark' : 'mark warning',
    textContent: problem && (refusal ? (isOnItsWay ? 'not ready' : 'broken') : 'warning'),
  });
}
