/** Marks pixels that the model never saw, because they were cropped away. */
export const OUTSIDE_CLASS = 255;

/** Steps round the colour wheel by the golden angle, so that near numbers get far colours, and no two the same. */
export function classColor(index: number): number[] {
  if (index === 0) return [0, 0, 0];
  const hue = (index * 137.508 + 70) / 30;
  return [0, 8, 4].map((offset) => {
    const at = (offset + hue) % 12;
    return Math.round(140 - 100 * Math.max(-1, Math.min(at - 3, 9 - at, 1)));
  });
}
