import { classColor, type SignatureDocs } from '../contracts/openapi/model-docs.ts';
import { taskOf } from '../contracts/tasks.ts';
import { type Box, boxesView, percent, type Span, spansView } from './annotations.ts';
import { type Child, fill, h, meter } from './dom.ts';
import type { Draft } from './editor.ts';

const MAX_BARS = 10;
const MAX_RANKED = 100;

interface Bar {
  readonly name: string;
  readonly value: number;
}

/** A chart or an overlay for an answer, if the model's settings say that it is of a kind that has one. Values alone never do. */
export function visualise(signature: SignatureDocs, answer: unknown, draft: Draft): HTMLElement | undefined {
  const { predictions } = Object(answer);
  if (!Array.isArray(predictions) || predictions.length === 0) return undefined;
  const [only, another] = signature.outputs;
  const rows: Record<string, unknown>[] = predictions.map((row) =>
    only && !another ? { [only.name]: row } : Object(row),
  );
  const first = rows[0] ?? {};
  const task = taskOf(signature);
  if (task === 'text-ranking') return rankingView(rows, draft.texts);

  const { b64 } = Object(first.mask_bytes);
  const embeddings = signature.gives?.includes('embedding')
    ? rows.map((row) => row.embedding).filter(isVector)
    : [];
  const views: Child[] = [
    signature.gives?.includes('mask') &&
      typeof b64 === 'string' &&
      maskView(b64, draft.fileUrl, signature.maskNames),
    classBars(first),
    signature.gives?.includes('entities') && entitiesView(first.entities, draft.texts?.[0]),
    signature.gives?.includes('boxes') &&
      Array.isArray(first.boxes) &&
      boxesView(draft.fileUrl, first.boxes as Box[]),
    signature.gives?.includes('transcript') && transcriptView(Object(first.transcript)),
    pipelineView(task, first.prediction, draft.texts?.[0]),
    embeddings.length > 0 && embeddingView(embeddings, draft.texts),
  ].filter(Boolean);
  if (views.length === 0) return undefined;
  const more =
    rows.length > 1 && embeddings.length === 0 && h('p', 'hint', `The first of ${rows.length} predictions.`);
  return h('div', 'visual', views, more);
}

/** For the `classes` setting, and for a classifier that names its own classes as TensorFlow's do. */
function classBars({ classes, scores }: Record<string, unknown>): HTMLElement | undefined {
  const named = Array.isArray(classes) && classes.every((name) => typeof name === 'string');
  if (!named || !isVector(scores) || scores.length !== classes.length) return undefined;
  const bars = scores.map((value, at) => ({ name: String(classes[at]), value }));
  const areShares = scores.every((value) => value >= 0 && value <= 1);
  return barList(bars, { asPercent: areShares });
}

/** The documents, best first. A reranker that was configured by hand gives each a list of one logit. */
function rankingView(
  rows: readonly Record<string, unknown>[],
  texts: readonly string[] = [],
): HTMLElement | undefined {
  const scores = rows.flatMap((row) => row.score ?? Object.values(row).flat());
  if (!isVector(scores) || scores.length !== rows.length) return undefined;
  const bars = scores.map((value, at) => ({ name: texts[at] ?? `instance ${at + 1}`, value }));
  const more = bars.length > MAX_RANKED && h('p', 'hint', `The best ${MAX_RANKED} of ${bars.length}.`);
  return h('div', 'ranking', barList(bars, { most: MAX_RANKED }), more);
}

/** A request that was written as JSON gives no text to mark. */
function entitiesView(entities: unknown, text: string | undefined): Child {
  if (!Array.isArray(entities) || text === undefined) return undefined;
  const spans = entities.map((found): Span => ({ ...found, label: found.entity_group ?? found.entity }));
  // A tokenizer may give no offsets.
  return spans.every(({ start }) => typeof start === 'number') && spansView(text, spans);
}

function transcriptView({ text, language, duration }: Record<string, unknown>): Child {
  if (typeof text !== 'string') return undefined;
  const facts = [
    typeof duration === 'number' && `${duration.toFixed(1)} s of audio`,
    language && `language: ${language}`,
  ];
  return [
    h('p', { className: 'passage', dir: 'auto' }, text.trim()),
    h('p', 'hint', [text.trim() === '' && 'No speech was found', ...facts].filter(Boolean).join(' · ')),
  ];
}

/** For the answers of some of the other pipelines of `transformers`. */
function pipelineView(task: string | undefined, prediction: unknown, text: string | undefined): Child {
  const answer = Object(prediction);
  if (task === 'zero-shot-classification')
    return classBars({ classes: answer.labels, scores: answer.scores });
  if (task === 'question-answering' && text !== undefined && typeof answer.start === 'number') {
    return spansView(text, [{ ...answer, label: percent(answer.score) }]);
  }
  if (task !== 'fill-mask' || !Array.isArray(prediction)) return undefined;
  return classBars({
    classes: prediction.map((each) => each.token_str),
    scores: prediction.map((each) => each.score),
  });
}

function embeddingView(vectors: number[][], texts: readonly string[] = []): HTMLElement {
  const [first = [], ...others] = vectors;
  const dot = (a: number[], b: number[]): number =>
    a.reduce((sum, value, at) => sum + value * (b[at] ?? 0), 0);
  const bars = others.map((vector, at) => ({
    name: texts[at + 1] ?? `instance ${at + 1}`,
    value: dot(first, vector) / Math.sqrt(dot(first, first) * dot(vector, vector)),
  }));

  const greatest = Math.max(...first.map(Math.abs)) || 1;
  const cells = first.slice(0, 1024).map((value) => {
    const cell = h('i', { className: value < 0 ? 'negative' : '', title: String(value) });
    cell.style.opacity = String(0.08 + (0.92 * Math.abs(value)) / greatest);
    return cell;
  });
  const similarities = bars.length > 0 && [
    h('h3', '', 'Cosine similarity to the first'),
    barList(bars, { range: [0, 1] }),
  ];
  const title = h('h3', '', `${others.length > 0 ? 'First embedding' : 'Embedding'}, ${first.length} values`);
  return h('div', 'visual', similarities, title, h('div', 'vector', cells));
}

interface BarOptions {
  readonly asPercent?: boolean;
  readonly range?: readonly [number, number];
  readonly most?: number;
}

/** The greatest values, in order. */
function barList(all: readonly Bar[], { asPercent, range, most = MAX_BARS }: BarOptions): HTMLElement {
  const bars = all.toSorted((a, b) => b.value - a.value).slice(0, most);
  const values = bars.map(({ value }) => value);
  const [least, greatest] = range ?? (asPercent ? [0, 1] : [Math.min(0, ...values), Math.max(0, ...values)]);
  const items = bars.map(({ name, value }) => {
    const figure = h('span', 'figure', asPercent ? percent(value) : value.toFixed(3));
    const bar = meter((value - least) / (greatest - least), name);
    return h('li', '', h('bdi', { title: name }, name), figure, bar);
  });
  return h('ol', 'bars', items);
}

function isVector(value: unknown): value is number[] {
  return Array.isArray(value) && value.every((element) => typeof element === 'number');
}

/** Shares are counted on a copy of this many pixels a side. */
const SAMPLE_SIDE = 256;

/** A mask over its image, with a key to the classes in it. */
function maskView(base64: string, imageUrl: string | undefined, names: readonly string[] = []): HTMLElement {
  const key = h('ul', 'key');
  const mask = h('img', { className: 'mask', src: `data:image/png;base64,${base64}`, alt: 'The mask' });
  mask.onload = (): void => {
    const items = sharesIn(mask).map(([index, share]) => {
      const swatch = h('i', '');
      swatch.style.background = `rgb(${classColor(index)})`;
      const figure = h('span', 'figure', percent(share));
      return h('li', '', swatch, h('bdi', '', names[index] ?? `class ${index}`), figure);
    });
    fill(key, items.length > 0 ? items : h('li', 'hint', 'Nothing but background.'));
  };

  const slider = h('input', { type: 'range', value: imageUrl ? '60' : '100' });
  const fade = (): void => mask.style.setProperty('opacity', `${slider.value}%`);
  slider.oninput = fade;
  fade();
  const overlay = h('div', 'overlay', imageUrl && h('img', { src: imageUrl, alt: 'The image' }), mask);
  const controls = h('div', 'spread', key, imageUrl && h('label', 'slider hint', 'Mask', slider));
  return h('div', 'visual', overlay, controls);
}

/** Each class that shows in the mask with its share of the pixels, the largest first. */
function sharesIn(mask: HTMLImageElement): [index: number, share: number][] {
  const canvas = new OffscreenCanvas(SAMPLE_SIDE, SAMPLE_SIDE);
  const context = canvas.getContext('2d') as OffscreenCanvasRenderingContext2D;
  context.imageSmoothingEnabled = false;
  context.drawImage(mask, 0, 0, SAMPLE_SIDE, SAMPLE_SIDE);
  const { data } = context.getImageData(0, 0, SAMPLE_SIDE, SAMPLE_SIDE);

  const classes = new Map(Array.from({ length: 256 }, (_, index) => [classColor(index).join(), index]));
  const shares = new Map<number, number>();
  for (let at = 0; at < data.length; at += 4) {
    const index = data[at + 3] === 0 ? undefined : classes.get(data.subarray(at, at + 3).join());
    if (index !== undefined) shares.set(index, (shares.get(index) ?? 0) + SAMPLE_SIDE ** -2);
  }
  return [...shares].sort((a, b) => b[1] - a[1]);
}
