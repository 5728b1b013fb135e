import { execFileSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, describe, expect, test } from '@jest/globals';
import { classColor } from '../../../../contracts/openapi/model-docs.ts';
import { configuredModels } from '../../../support/configured-models.ts';
import { fixtures, pythonProgram } from '../../../support/python.ts';
import { serve, tensorlane } from '../../../support/tensorlane.ts';

const folder = fixtures('processing');
const model = (name) => join(folder, 'models', name);
const picture = (name) => readFileSync(join(folder, 'pictures', name));
const b64 = (name) => ({ b64: picture(name).toString('base64') });
const close = (values) => values.map((value) => expect.closeTo(value, 5));
const COLORS = 'image:\nclasses:\n  names: [red, green, blue]\n';

const repository = configuredModels({
  plain: [model('pixels')],
  pixels: [model('pixels'), 'image:'],
  colors: [model('colors'), COLORS],
  gain: [model('gain'), 'image:'],
  logits: [
    model('same'),
    'classes: { names: labels.txt, top: 2, activation: softmax }',
    { 'labels.txt': 'a\nb\nc\nd\n' },
  ],
  binary: [model('same'), 'classes: { activation: sigmoid }'],
  segment: [model('segment'), 'image:\nmask:'],
  cropped: [model('segment'), 'image: { resize: crop }\nmask:'],
  padded: [model('segment'), 'image: { resize: pad }\nmask:'],
  channelsFirst: [model('grid'), 'mask: { layout: chw }'],
  tooFewNames: [model('colors'), 'image:\nclasses: { names: [red, green] }'],
  noFile: [model('colors'), 'classes: { names: labels.txt }'],
  noOutput: [model('colors'), 'classes: { output: logits }'],
  typo: [model('colors'), 'image: { resise: crop }'],
});

let server;
beforeAll(async () => {
  server = await serve([repository]);
});
const predict = (name, body, headers) => server.call(`/v1/models/${name}:predict`, body, headers);

/** The rows of class numbers that Pillow reads from each PNG. */
function readMasks(...masks) {
  const script = `import sys, io, json, base64, numpy, PIL.Image
print(json.dumps([numpy.array(PIL.Image.open(io.BytesIO(base64.b64decode(m)))).tolist() for m in sys.argv[1:]]))`;
  return JSON.parse(
    execFileSync(pythonProgram('tensorflow'), ['-c', script, ...masks], { encoding: 'utf8' }),
  );
}

describe('a picture sent to a model that takes float pixels', () => {
  test('is decoded when the model has an image setting', async () => {
    const { json } = await predict('pixels', { instances: [b64('2x2.png')] });
    expect(json.predictions.flat(3)).toEqual(close([1, 0, 0, 0, 1, 0, 0, 0, 1, 0.2, 0.4, 0.8]));
  });

  test('is resized to the input', async () => {
    const { json } = await predict('pixels', picture('blue.png'), { 'content-type': 'image/png' });
    expect(json.predictions.flat(3)).toEqual([0, 0, 1, 0, 0, 1, 0, 0, 1, 0, 0, 1]);
  });

  test.each([
    ['in JSON', { instances: [b64('orange.jpg')] }, {}],
    ['as the body', picture('orange.jpg'), { 'content-type': 'image/jpeg' }],
  ])(
    '%s, with no setting, gets a short 400 with the type, the shape and the setting',
    async (_, body, headers) => {
      const { status, json } = await predict('plain', body, headers);
      expect(status).toBe(400);
      expect(json.error).toContain('float32 [-1,2,2,3]');
      expect(json.error).toMatch(/"image:".*model\.yaml/);
      expect(json.error.length).toBeLessThan(400);
    },
  );

  test('that is no picture is named by its instance', async () => {
    const { status, json } = await predict('pixels', { instances: [b64('red.png'), b64('red.png').b64] });
    expect(status).toBe(400);
    expect(json.error).toMatch(/instance 1: .*not a JPEG.*\{"b64"/);
  });
});

describe('a model with an image setting', () => {
  const black = Array(8).fill(Array(8).fill([0, 0.5, 0]));

  test('answers callers who send tensors as it did before', async () => {
    for (const body of [
      { instances: [black] },
      { instances: [{ x: black }] },
      { signature_name: 'raw', instances: [black] },
    ]) {
      expect((await predict('colors', body)).json).toEqual({ predictions: [[0, 0.5, 0]] });
    }
  });

  test('keeps the order of more pictures than one run takes', async () => {
    const names = Array.from({ length: 150 }, (_, at) => ['red', 'green', 'blue'][(at * at + (at >> 2)) % 3]);
    const { json } = await predict('colors', { instances: names.map((name) => b64(`${name}.png`)) });
    expect(json.predictions.map(({ classes }) => classes[0])).toEqual(names);
  });

  test('still takes its other inputs, row by row', async () => {
    const instances = Array.from({ length: 70 }, (_, gain) => ({ image: b64('red.png'), gain }));
    const { json } = await predict('gain', { instances });
    expect(json.predictions).toEqual(instances.map(({ gain }) => [gain, 0, 0]));
  });

  test('takes a picture or tensors by the Open Inference Protocol', async () => {
    const file = picture('green.png');
    const input = {
      name: 'image',
      datatype: 'BYTES',
      shape: [1],
      parameters: { binary_data_size: file.length + 4 },
    };
    const head = Buffer.from(JSON.stringify({ inputs: [input], outputs: [{ name: 'classes' }] }));
    const body = Buffer.concat([head, Buffer.from(Uint32Array.of(file.length).buffer), file]);
    const classes = await server.call('/v2/models/colors/infer', body, {
      'inference-header-content-length': head.length,
    });
    expect(classes.json.outputs).toMatchObject([{ name: 'classes', data: ['green', 'red', 'blue'] }]);

    const inputs = [{ name: 'x', datatype: 'FP32', shape: [1, 8, 8, 3], data: black.flat(2) }];
    expect((await server.call('/v2/models/colors/infer', { inputs })).json.outputs).toMatchObject([
      { name: 'y', data: [0, 0.5, 0] },
    ]);
  });

  test('gives the same answer in tensorlane predict', async () => {
    const { stdout } = await tensorlane([
      'predict',
      join(repository, 'colors'),
      join(folder, 'pictures/orange.jpg'),
    ]);
    const live = await predict('colors', picture('orange.jpg'), { 'content-type': 'image/jpeg' });
    expect(JSON.parse(stdout).prediction).toEqual(live.json.predictions[0]);
    expect(live.json.predictions[0].scores).toEqual(
      [230, 120, 20].map((level) => expect.closeTo(level / 255, 1)),
    );
  });
});

describe('a refusal tells curl to use --data-binary', () => {
  const curl = (...args) =>
    JSON.parse(execFileSync('curl', ['-sS', `${server.url}/v1/models/colors:predict`, ...args]));

  test.each(['red.png', 'orange.jpg'])('when -d has stripped %s', (name) => {
    const file = `@${join(folder, 'pictures', name)}`;
    expect(curl('-d', file).error).toMatch(/^The body looks like .*"curl -d".* Use --data-binary\. \S/);
    expect(curl('--data-binary', file).predictions).toHaveLength(1);
  });

  test('and not when the body is text, or a file that was cut short', async () => {
    const asCurl = { 'content-type': 'application/x-www-form-urlencoded' };
    for (const body of ['{"instances":\t[', picture('red.png').subarray(0, 40)]) {
      const { status, json } = await predict('colors', body, asCurl);
      expect([status, json.error]).toEqual([400, expect.not.stringContaining('curl')]);
    }
  });
});

describe('an image may be sent', () => {
  const dataUrl = (name) => `data:image/png;base64,${b64(name).b64}`;
  const best = ({ predictions }) => predictions.map(({ classes }) => classes[0]);
  const files = (...names) => names.map((name) => ['file', new File([picture(name)], name)]);
  async function postForm(path, parts) {
    const body = new FormData();
    for (const [name, value] of parts) body.append(name, value);
    const reply = await fetch(server.url + path, { method: 'POST', body });
    return { status: reply.status, json: await reply.json() };
  }
  const predictForm = (parts) => postForm('/v1/models/colors:predict', parts);

  test('as a data: URL, in JSON, as the body or in a form', async () => {
    const { json } = await predict('colors', { instances: [dataUrl('red.png'), dataUrl('blue.png')] });
    expect(best(json)).toEqual(['red', 'blue']);
    expect(best((await predict('colors', dataUrl('green.png'))).json)).toEqual(['green']);
    expect(best((await predictForm([['image', dataUrl('blue.png')]])).json)).toEqual(['blue']);
  });

  test('in a multipart form, where each file is an instance', async () => {
    const parts = files('blue.png', 'orange.jpg', 'green.png');
    expect(best((await predictForm(parts)).json)).toEqual(['blue', 'red', 'green']);
    const { json } = await postForm('/v2/models/colors/infer', parts);
    const { shape, data } = json.outputs.find(({ name }) => name === 'classes');
    expect([shape, data[0], data[3], data[6]]).toEqual([[3, 3], 'blue', 'red', 'green']);
  });

  test.each([
    [
      'a field that would be ignored',
      [...files('red.png'), ['top', '1']],
      400,
      /field "top" would be ignored/,
    ],
    ['nothing', [], 400, /form is empty/],
    ['too many parts', Array(1025).fill(['image', 'x']), 413, /over 1024 parts/],
  ])('but not in a form with %s', async (_, parts, status, message) => {
    expect(await predictForm(parts)).toEqual({ status, json: { error: expect.stringMatching(message) } });
  });

  test.each([
    ['a form with no boundary', '--x\r\n', { 'content-type': 'multipart/form-data' }, /Leave Content-Type/],
    ['a link', { instances: ['https://example.com/cat.jpg'] }, {}, /URL, and none is fetched/],
    [
      'HEIC',
      readFileSync(new URL('../../tensor/images/files/a.heic', import.meta.url)),
      {},
      /This file is HEIC/,
    ],
    ['SVG', '<svg xmlns="http://www.w3.org/2000/svg"/>', {}, /This file is SVG/],
  ])('but not as %s', async (_, body, headers, message) => {
    const { status, json } = await predict('colors', body, headers);
    expect([status, json.error]).toEqual([400, expect.stringMatching(message)]);
  });
});

describe('classes', () => {
  test('are the best by name, with softmax over all of them', async () => {
    const instances = [[1, 3, 2, 4].map((odds) => Math.log(odds) + 100), [0, 0, 0, 0]];
    expect((await predict('logits', { instances })).json.predictions).toEqual([
      { classes: ['d', 'b'], scores: close([0.4, 0.3]) },
      { classes: ['a', 'b'], scores: [0.25, 0.25] },
    ]);
  });

  test('are numbers when they have no names, and NaN comes last', async () => {
    const { text } = await predict('binary', '{"instances":[[NaN,-Infinity,0,Infinity]]}');
    expect(text.replace(/\s/g, '')).toBe(
      '{"predictions":[{"classes":["3","2","1","0"],"scores":[1.0,0.5,0.0,NaN]}]}',
    );
  });
});

describe('a mask', () => {
  test('holds class numbers, and lies over the picture however that was fitted', async () => {
    const replies = await Promise.all(
      ['segment', 'padded', 'cropped'].map((name) => predict(name, { instances: [b64('flag.png')] })),
    );
    const [stretched, padded, cropped] = readMasks(...replies.map(({ json }) => json.predictions[0].b64));
    // The flag is 256 by 128: red on the left, and gray over blue on the right.
    const across = (mask, y) => [10, 100, 150, 245].map((x) => mask[y][x]);
    for (const mask of [stretched, padded]) {
      expect([mask.length, mask[0].length]).toEqual([128, 256]);
      expect([across(mask, 8), across(mask, 120)]).toEqual([
        [1, 1, 0, 0],
        [1, 1, 3, 3],
      ]);
    }
    expect([across(cropped, 8), across(cropped, 120)]).toEqual([
      [255, 1, 0, 255],
      [255, 1, 3, 255],
    ]);
  });

  test('is read from scores with the classes first, or from one score a pixel', async () => {
    const scores = await predict('channelsFirst', { instances: [[[[9, 0, 0]], [[0, 0, 9]], [[0, 9, 0]]]] });
    const single = await predict('channelsFirst', {
      instances: [
        [
          [
            [0.2, 0.9],
            [0.6, 0.5],
          ],
        ],
      ],
    });
    expect(readMasks(scores.json.predictions[0].b64, single.json.predictions[0].b64)).toEqual([
      [[0, 2, 1]],
      [
        [0, 1],
        [1, 0],
      ],
    ]);
  });

  test('is the whole reply when the caller accepts a PNG', async () => {
    const headers = { 'content-type': 'image/png', accept: 'image/png' };
    const reply = await fetch(`${server.url}/v1/models/segment:predict`, {
      method: 'POST',
      headers,
      body: picture('flag.png'),
    });
    const { json } = await predict('segment', { instances: [b64('flag.png')] });
    expect(reply.headers.get('content-type')).toBe('image/png');
    expect(Buffer.from(await reply.arrayBuffer()).toString('base64')).toBe(json.predictions[0].b64);
  });

  test('gives no two classes one colour', () => {
    expect(new Set(Array.from({ length: 256 }, (_, index) => classColor(index).join())).size).toBe(256);
  });
});

test.each([
  ['tooFewNames', /classes\.names has 2 names.*its 3 classes/],
  ['noFile', /classes\.names is "labels\.txt", which is neither/],
  ['noOutput', /classes\.output is "logits".*"y" float32 \[-1,3\]/],
  ['typo', /resise.*resize/s],
])('settings that do not fit (%s) fail the load, and say what to change', async (name, reason) => {
  const { status, json } = await predict(name, { instances: [b64('red.png')] });
  expect(status).toBe(503);
  expect(json.error).toMatch(reason);
});
