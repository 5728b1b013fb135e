/** Draws a random test image, and asks the model what it is: `npx tsx examples/fashion-mnist/client.ts [URL]`. */
import { randomInt } from 'node:crypto';
import { readdir, readFile } from 'node:fs/promises';
import sharp from 'sharp';
// In your own project, this is 'tensorlane/client'.
import { TensorlaneClient } from '../../client/index.ts';

interface Models {
  'fashion-mnist': { instance: { b64: string }; prediction: { classes: string[]; scores: number[] } };
}

const IMAGES = new URL('images/', import.meta.url);
const SHADES = ' .:-=+*#%@';

/** Two characters to a pixel, which makes it about square. */
async function draw(png: Buffer): Promise<string> {
  const { data, info } = await sharp(png).greyscale().raw().toBuffer({ resolveWithObject: true });
  return Array.from(data, (grey, index) => {
    const shade = SHADES.charAt(Math.floor((grey * SHADES.length) / 256));
    return shade.repeat(2) + ((index + 1) % info.width === 0 ? '\n' : '');
  }).join('');
}

const url = process.argv[2] ?? 'http://127.0.0.1:8080';
const files = await readdir(IMAGES);
const file = files[randomInt(files.length)] as string;
const png = await readFile(new URL(file, IMAGES));

try {
  const client = new TensorlaneClient<Models>({ url, retries: 1 });
  for (const { classes, scores } of await client.predict('fashion-mnist', [
    { b64: png.toString('base64') },
  ])) {
    console.log(await draw(png));
    console.log(`Predicted: ${classes[0]} (${Math.round(100 * (scores[0] ?? 0))}%)`);
    console.log(`True:      ${file.replace('.png', '').replace('_', ' ')}`);
  }
} catch (error) {
  console.error(`${(error as Error).message}\nIs "npm start" running at ${url}?`);
  process.exitCode = 1;
}
