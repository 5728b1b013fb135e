import type { NumberArray } from '../../dtype.ts';
import type { Raster } from '../raster.ts';

const [EXTENSION, FRAME, FRAME_CONTROL] = [0x21, 0x2c, 0xf9];
const SCREEN_FLAGS_AT = 10;
const SCREEN_BYTES = 13;
const FRAME_BYTES = 10;

/**
 * Gives a GIF's undrawn pixels the colour that Pillow gives them, which is what a model without alpha sees: that of the
 * transparent palette entry, or else of entry 0, opaque. libvips leaves them black.
 */
export function withUndrawnColor(raster: Raster, file: Buffer): Raster {
  if (raster.bands !== 4) return raster;
  const color = undrawnColorOf(file);
  function* strips(): Generator<NumberArray> {
    for (const strip of raster.strips()) {
      for (let at = 0; at < strip.length; at += 4) if (strip[at + 3] === 0) strip.set(color, at);
      yield strip;
    }
  }
  return { ...raster, strips };
}

function undrawnColorOf(file: Buffer): Uint8Array {
  const paletteAt = (start: number, flags = 0): Buffer =>
    file.subarray(start, start + (flags & 0x80 ? 6 << (flags & 7) : 0));
  const shared = paletteAt(SCREEN_BYTES, file[SCREEN_FLAGS_AT]);
  let transparent: number | undefined;
  let at = SCREEN_BYTES + shared.length;
  while (file[at] === EXTENSION) {
    if (file[at + 1] === FRAME_CONTROL && (file[at + 3] as number) & 1) transparent = file[at + 6];
    // An extension is blocks that each start with their length, up to an empty one.
    for (at += 2; file[at]; ) at += (file[at] as number) + 1;
    at++;
  }
  const own = paletteAt(at + FRAME_BYTES, file[at] === FRAME ? file[at + FRAME_BYTES - 1] : 0);
  const entry = (transparent ?? 0) * 3;
  const [red = 0, green = 0, blue = 0] = (own.length > 0 ? own : shared).subarray(entry, entry + 3);
  return Uint8Array.of(red, green, blue, transparent === undefined ? 255 : 0);
}
