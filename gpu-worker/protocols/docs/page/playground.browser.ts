import { messageOf } from '../../../../contracts/errors.ts';
import { type DocsIndex, docsPath, type ModelDocs } from '../../../../contracts/model-docs.ts';
import { BASE_URL, getJson, getText, hasToken, SignInNeeded, saveToken } from './api.ts';
import { download } from './code-card.ts';
import controls from './controls.css';
import { blank, fill, h, icon, notice } from './dom.ts';
import { showJobs } from './jobs-view.ts';
import layout from './layout.css';
import lists from './lists.css';
import { modelView } from './model-view.ts';
import results from './results.css';
import { signInView } from './sign-in-view.ts';

const JOBS = '#jobs';
/** With more models than this, the list gets a filter. */
const FEW_MODELS = 12;

const nav = h('nav', '');
const main = h('main', '');
let visit = new AbortController();

const hashOf = (model: string): string => `#models/${encodeURIComponent(model)}`;

/** Shows what the address names, and stops whatever the view before it was doing. */
async function navigate(): Promise<void> {
  visit.abort();
  visit = new AbortController();
  const { signal } = visit;
  main.ariaBusy = 'true';
  try {
    const index = await getJson<DocsIndex>('/docs/models', signal);
    const onJobs = index.gateway && location.hash === JOBS;
    const named = location.hash.match(/^#models\/(.+)/)?.[1];
    const model = onJobs ? undefined : named === undefined ? index.models[0] : decodeURIComponent(named);
    showNav(index, onJobs ? JOBS : hashOf(model ?? ''));
    document.title = `${model ?? (onJobs ? 'Batch jobs' : 'Playground')} · Tensorlane`;
    if (model !== undefined) {
      const docs = await getJson<ModelDocs>(docsPath(model), signal);
      fill(main, modelView(docs, signal, fail));
    } else if (!onJobs) {
      fill(
        main,
        blank('logo', 'No models yet', 'Add one with ', h('code', '', 'tensorlane push'), ', then reload.'),
      );
    }
    main.ariaBusy = 'false';
    if (onJobs) await showJobs(main, signal);
  } catch (error) {
    if (!signal.aborted) fail(error);
  }
}

function fail(error: unknown): void {
  visit.abort();
  main.ariaBusy = 'false';
  if (error instanceof SignInNeeded) {
    fill(nav);
    fill(main, signInView(error.message, navigate)).querySelector('input')?.focus();
  } else {
    fill(main, notice(messageOf(error)), h('div', '', h('button', { onclick: navigate }, 'Try again')));
  }
}

function showNav({ models, gateway }: DocsIndex, current: string): void {
  const link = (href: string, ...label: (Node | string)[]): HTMLAnchorElement =>
    h('a', { href, ariaCurrent: href === current ? 'page' : null }, label);
  const links = models.map((name) => Object.assign(link(hashOf(name), h('bdi', '', name)), { title: name }));
  const filter = h('input', { type: 'search', placeholder: 'Filter', ariaLabel: 'Filter models' });
  filter.oninput = (): void => {
    for (const each of links) each.hidden = !each.title.toLowerCase().includes(filter.value.toLowerCase());
  };

  const openApi = link(`${BASE_URL}/openapi.json`, icon('code'), 'OpenAPI');
  openApi.onclick = (event): void => {
    // A plain link would not carry the token.
    if (!hasToken()) return;
    event.preventDefault();
    getText('/openapi.json').then((json) => download('openapi.json', json), fail);
  };
  const signOut = link('#', icon('lock'), 'Sign out');
  signOut.onclick = (): void => {
    saveToken('');
    navigate();
  };

  const scrolled = nav.querySelector('.models')?.scrollTop ?? 0;
  const list = h('div', 'models', links);
  const more = h(
    'div',
    'more',
    gateway && link(JOBS, icon('jobs'), 'Batch jobs'),
    openApi,
    hasToken() && signOut,
  );
  fill(nav, h('h2', '', 'Models'), models.length > FEW_MODELS && filter, list, more);
  list.scrollTop = scrolled;
  list.querySelector('[aria-current]')?.scrollIntoView({ block: 'nearest', inline: 'nearest' });
}

const styles = new CSSStyleSheet();
styles.replaceSync(layout + controls + results + lists);
document.adoptedStyleSheets = [styles];
document.body.append(
  h('aside', '', h('a', { className: 'brand', href: '#' }, icon('logo'), 'Tensorlane'), nav),
  main,
);
addEventListener('hashchange', navigate);
navigate();
