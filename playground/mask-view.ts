import { classColor } from '../contracts/openapi/class-colors.ts';
import { fill, h } from './dom.ts';

/** Shares are counted on a copy of this many pixels a side. */
const SAMPLE_SIDE = 256;

/** A mask over its picture, with a key to the classes in it. */
export function maskView(
  base64: string,
  picture: string | undefined,
  names: readonly string[] = [],
): HTMLElement {
  const key = h('ul', 'key');
  const mask = h('img', { className: 'mask', src: `data:image/png;base64,${base64}`, alt: 'The mask' });
  mask.onload = (): void => {
    const items = sharesIn(mask).map(([index, share]) => {
      const swatch = h('i', '');
      swatch.style.background = `rgb(${classColor(index)})`;
      return h(
        'li',
        '',
        swatch,
        h('bdi', '', names[index] ?? `class ${index}`),
        h('span', 'figure', `${(share * 100).toFixed(1)}%`),
      );
    });
    fill(key, items.length > 0 ? items : h('li', 'hint', 'Nothing but background.'));
  };

  const slider = h('input', { type: 'range', value: picture ? '60' : '100' });
  const fade = (): void => mask.style.setProperty('opacity', `${slider.value}%`);
  slider.oninput = fade;
  fade();
  return h(
    'div',
    'visual',
    h('div', 'overlay', picture && h('img', { src: picture, alt: 'The picture' }), mask),
    h('div', 'spread', key, picture && h('label', 'slider hint', 'Mask', slider)),
  );
}

/** Each class that shows in the mask with its share of the pixels, the largest first. */
function sharesIn(mask: HTMLImageElement): [index: number, share: number][] {
  const context = new OffscreenCanvas(SAMPLE_SIDE, SAMPLE_SIDE).getContext(
    '2d',
  ) as OffscreenCanvasRenderingContext2D;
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
