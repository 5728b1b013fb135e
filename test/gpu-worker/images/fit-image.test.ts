import { readFileSync } from 'node:fs';
import { crc32 } from 'node:zlib';
import { expect, test } from '@jest/globals';
import sharp from 'sharp';
import { fitImage } from '../../../gpu-worker/images/fit-image.ts';
import { planImage } from '../../../gpu-worker/images/image-plan.ts';
import { dataPath } from '../../support/datasets.ts';

const read = (name) => readFileSync(dataPath(name));
const TINY = Array.from({ length: 12 }, (_, n) => n * 20);

async function fit(bytes, shape, settings, dtype = 'uint8') {
  const { tensor } = await fitImage(bytes, planImage({ name: 'image', dtype, shape }, settings));
  return { shape: tensor.shape, values: [...tensor.data] };
}

test.each(['tiny.png', 'tiny.webp', 'palette.png', 'alpha.png', 'sideways.png'])(
  '%s gives its upright RGB pixels',
  async (name) => {
    expect(await fit(read(name), [-1, 2, 2, 3])).toEqual({ shape: [2, 2, 3], values: TINY });
  },
);

test.each([
  ['flat.jpg', [200, 100, 50]],
  ['cmyk.jpg', [255, 255, 255]],
  ['deep.png', [128, 128, 128]],
])('%s is resized to 8-bit RGB', async (name, colour) => {
  const { values } = await fit(read(name), [-1, 1, 1, 3]);
  expect(values.map((value, channel) => Math.abs(value - colour[channel]) <= 2)).toEqual([true, true, true]);
});

test('grey is what Pillow makes of the colours', async () => {
  const { values } = await fit(read('gray.png'), [-1, 2, 2]);
  expect(values).toEqual([16, 76, 136, 196]);
  expect(await fit(read('tiny.png'), [-1, 2, 2, 1])).toEqual({ shape: [2, 2, 1], values });
  expect(await fit(read('tiny.png'), [-1, 4])).toEqual({ shape: [4], values });
});

test('channels come first where the shape says so, and in the order asked for', async () => {
  const planes = [2, 1, 0].flatMap((channel) => TINY.filter((_, n) => n % 3 === channel));
  expect(await fit(read('tiny.png'), [-1, 3, -1, -1], { color: 'bgr' })).toEqual({
    shape: [3, 2, 2],
    values: planes,
  });
});

test('levels are scaled, then centred and divided', async () => {
  const settings = { range: [-1, 1], mean: [0, 0.5, 1], std: [2] };
  const { values } = await fit(read('tiny.png'), [-1, 2, 2, 3], settings, 'float32');
  for (const [n, value] of values.entries())
    expect(value).toBeCloseTo((TINY[n] / 127.5 - 1 - (n % 3) / 2) / 2, 6);
  expect((await fit(read('tiny.png'), [-1, 2, 2, 3], { range: [1, 2] }, 'float16')).values[0]).toBe(0x3c00);
  expect((await fit(read('tiny.png'), [-1, 2, 2, 3], {}, 'int64')).values).toEqual(TINY.map(BigInt));
});

test('crop and pad keep proportions', async () => {
  const png = (pixels, width) =>
    sharp(Buffer.from(pixels), { raw: { width, height: pixels.length / width, channels: 1 } })
      .png()
      .toBuffer();
  const strip = await png([10, 20, 30], 3);
  expect((await fit(strip, [-1, 1, 1], { resize: 'crop' })).values).toEqual([20]);
  expect((await fit(strip, [-1, 3, 3], { resize: 'pad' })).values).toEqual([0, 0, 0, 10, 20, 30, 0, 0, 0]);
  const framed = await png([0, 0, 0, 0, 90, 0, 0, 0, 0], 3);
  expect((await fit(framed, [-1, 1, 1], { resize: 'crop', cropFraction: 1 / 3 })).values).toEqual([90]);
});

test('what is no picture, or claims too many pixels, is refused before it is decoded', async () => {
  const huge = read('tiny.png');
  huge.writeUInt32BE(30_000, 16);
  huge.writeUInt32BE(30_000, 20);
  huge.writeUInt32BE(crc32(huge.subarray(12, 29)), 29);
  await expect(fit(huge, [-1, 2, 2, 3])).rejects.toThrow(/30000x30000, over the limit/);
  await expect(fit(Buffer.from('<svg xmlns="http://www.w3.org/2000/svg"/>'), [-1, 2, 2, 3])).rejects.toThrow(
    /not a JPEG/,
  );
});

test.each([
  [[-1, 2, 2, 5], {}, /5 channels/],
  [[-1, 10], {}, /set image.size/],
  [[-1, 2, 2, 3], { size: [4, 4] }, /image.size is \[4,4\]/],
  [[-1, 2, 2, 3], { mean: [1, 2] }, /2 values for 3 channels/],
  [[-1, 2, 2, 3], { range: [-1, 1] }, /uint8 cannot hold/],
])('the shape %j with %j is refused', (shape, settings, message) => {
  expect(() => planImage({ name: 'image', dtype: 'uint8', shape }, settings)).toThrow(message);
});
