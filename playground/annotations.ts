/** Shows a model's findings on what it was given: spans marked in a text, and boxes drawn on an image. */
import { classColor } from '../contracts/openapi/model-docs.ts';
import { type Child, fill, h } from './dom.ts';

export interface Finding {
  readonly label: string;
  readonly score: number;
}

/** Its offsets count code points, as Python's do. */
export interface Span extends Finding {
  readonly start: number;
  readonly end: number;
}

/** In pixels of the image as it is shown, after its EXIF rotation. */
export interface Box extends Finding {
  readonly box: Readonly<Record<'xmin' | 'ymin' | 'xmax' | 'ymax', number>>;
}

export function percent(share: number): string {
  return `${(share * 100).toFixed(1)}%`;
}

/** The text, with each span marked and named. Of two that overlap, the later keeps only the part of its own. */
export function spansView(text: string, spans: readonly Span[]): HTMLElement {
  const characters = [...text];
  const piece = (from: number, to?: number): string => characters.slice(from, to).join('');
  const paint = painter(spans);
  const parts: Child[] = [];
  let at = 0;
  for (const span of spans.toSorted((a, b) => a.start - b.start)) {
    const start = Math.max(at, span.start);
    if (span.end <= start) continue;
    const mark = h(
      'mark',
      { title: percent(span.score) },
      h('span', '', piece(start, span.end)),
      h('small', '', span.label),
    );
    parts.push(piece(at, start), paint(mark, span));
    at = span.end;
  }
  const passage = h('p', { className: 'passage', dir: 'auto' }, parts, piece(at));
  return h('div', 'visual', passage, spans.length === 0 && h('p', 'hint', 'Nothing was found.'));
}

/** The image with its boxes, and a key to them. */
export function boxesView(imageUrl: string | undefined, boxes: readonly Box[]): HTMLElement {
  const paint = painter(boxes);
  const items = boxes.map((found) =>
    h(
      'li',
      '',
      paint(h('i', ''), found),
      h('bdi', '', found.label),
      h('span', 'figure', percent(found.score)),
    ),
  );
  const key = h('ul', 'key', items.length > 0 ? items : h('li', 'hint', 'Nothing was found.'));
  if (imageUrl === undefined) return key;

  const image = h('img', { src: imageUrl, alt: 'The image', onerror: () => frame.remove() });
  const frame = h('div', 'boxes', image);
  image.onload = (): void => {
    const across = (pixels: number): string => `${(100 * pixels) / image.naturalWidth}%`;
    const down = (pixels: number): string => `${(100 * pixels) / image.naturalHeight}%`;
    const drawn = boxes.map((found) => {
      const { xmin, ymin, xmax, ymax } = found.box;
      const element = h('div', { className: 'box', title: percent(found.score) }, h('bdi', '', found.label));
      const place = {
        left: across(xmin),
        top: down(ymin),
        width: across(xmax - xmin),
        height: down(ymax - ymin),
      };
      Object.assign(element.style, place);
      return paint(element, found);
    });
    fill(frame, image, drawn);
  };
  return h('div', 'visual', frame, key);
}

/** Gives an element the colour of its finding's label, as `--color`. */
function painter(findings: readonly Finding[]): (element: HTMLElement, finding: Finding) => HTMLElement {
  const labels = [...new Set(findings.map(({ label }) => label))];
  return (element, { label }) => {
    element.style.setProperty('--color', `rgb(${classColor(labels.indexOf(label) + 1)})`);
    return element;
  };
}
