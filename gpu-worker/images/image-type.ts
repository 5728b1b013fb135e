export type ImageType = 'jpeg' | 'png' | 'webp' | 'gif' | 'tiff';

const SIGNATURES: Readonly<Record<ImageType, RegExp>> = {
  jpeg: /^ffd8ff/,
  png: /^89504e470d0a1a0a/,
  webp: /^52494646.{8}57454250/,
  gif: /^474946383[79]61/,
  tiff: /^(49492a00|4d4d002a)/,
};

/** What kind of image these bytes start, if it is one that we decode. */
export function imageTypeOf(bytes: Uint8Array): ImageType | undefined {
  const start = Buffer.from(bytes.subarray(0, 12)).toString('hex');
  return (Object.keys(SIGNATURES) as ImageType[]).find((type) => SIGNATURES[type].test(start));
}
