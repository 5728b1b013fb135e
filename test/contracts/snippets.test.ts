import { execFileSync } from 'node:child_process';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from '@jest/globals';
import fc from 'fast-check';
import {
  curlSnippet,
  pythonSnippet,
  shellWord,
  typeScriptSnippet,
} from '../../contracts/openapi/snippets.ts';
import { formatJson, membersOf, parseAnswer } from '../../playground/json-text.ts';
import { startMock } from '../support/gateway.ts';
import { runCode } from '../support/playground.ts';
import { scratchFolder } from '../support/tensorlane.ts';

const SNIPPETS = Object.entries({ curl: curlSnippet, Python: pythonSnippet, TypeScript: typeScriptSnippet });
const PATH = '/v1/models/m:predict?signature_name=a%26b';

test('a shell reads back any word as it was', () => {
  const words = fc.sample(fc.string({ unit: fc.constantFrom(...'a \'"$`\\!*?;&|<>(){}~#\n-é') }), {
    seed: 1,
    numRuns: 300,
  });
  const printed = execFileSync('sh', ['-c', `printf '%s\\0' ${words.map(shellWord).join(' ')}`], {
    encoding: 'utf8',
  });
  expect(printed.split('\0').slice(0, -1)).toEqual(words);
});

test('laying out JSON changes no value', () => {
  fc.assert(
    fc.property(fc.json(), (json) => void expect(parseAnswer(formatJson(json))).toEqual(JSON.parse(json))),
    { seed: 1 },
  );
  expect(formatJson('[9007199254740993,4.0,NaN]')).toBe('[9007199254740993, 4.0, NaN]');
});

test('an answer with NaN can be read, and strings that look like it are kept', () => {
  expect(parseAnswer('["NaN",NaN,-Infinity,1]')).toEqual(['NaN', null, null, 1]);
});

test("an error record's values are shown with all their digits", () => {
  const line = '{"record":null,"id":9007199254740993,"tags":{"a":[1,"},"]},"error":"a \\"b\\", c"}';
  expect(Object.fromEntries(membersOf(line))).toEqual({
    record: '',
    id: '9007199254740993',
    tags: '{"a":[1,"},"]}',
    error: 'a "b", c',
  });
});

test.each(SNIPPETS)('%s sends the values that were typed, and their mistakes', async (language, snippet) => {
  const { url, requests } = await startMock(() => '{}');
  const cwd = scratchFolder();
  const bodies = [
    '{"instances":[NaN,-Infinity,1e999,-0,4.0,9007199254740993]}',
    String.raw`{"instances":["a\/b","it's","$HOME","\\"],"a":1,"a":2}`.replace('HOME', 'HOME\u00e9\u{1f600}'),
    '{"instances":[{"__proto__":true,"x":null}]}',
    '{"instances":[1 2]}',
    '@request.json',
  ];
  for (const json of bodies)
    await runCode(language, snippet({ baseUrl: url, path: PATH, body: { json } }), cwd);
  // Python puts a space after each comma and colon of a value that it writes itself.
  expect(requests.map(({ body }) => String(body).replace(/(?<=[,:]) /g, ''))).toEqual(bodies);
  expect(requests.at(-1).headers['content-type']).toBe('application/json');
  expect(requests[0].url).toBe(PATH);
});

test.each(SNIPPETS)(
  '%s uploads a large file, and sends the token only to the API',
  async (language, snippet) => {
    let polls = 0;
    const { url, requests } = await startMock(({ url: path }, response) => {
      if (path === '/v1/requests')
        return JSON.stringify({ location: `${url}/ticket`, uploadUrl: `${url}/put?a=1&b=2` });
      response.statusCode = path === '/ticket' && ++polls === 1 ? 202 : 200;
      return polls > 1 ? '[42]' : '';
    });
    const cwd = scratchFolder();
    const file = `-a 'b" $(exit 1)\n[1].png`;
    const bytes = Buffer.from([0, 255, 13, 10, 128]);
    writeFileSync(join(cwd, file), bytes);
    const call = {
      baseUrl: url,
      path: PATH,
      body: { file, contentType: 'image/png' },
      uploads: true,
      withToken: true,
    };

    expect((await runCode(language, snippet(call), cwd, { TENSORLANE_TOKEN: 'secret' })).trim()).toBe('[42]');
    const [order, put, ...others] = requests;
    expect(JSON.parse(order.body)).toEqual({
      path: PATH,
      sizeBytes: 5,
      headers: { 'content-type': 'image/png' },
    });
    expect([put.method, put.url, put.body, put.headers.authorization]).toEqual([
      'PUT',
      '/put?a=1&b=2',
      bytes,
      undefined,
    ]);
    for (const { headers } of [order, ...others]) expect(headers.authorization).toBe('Bearer secret');
  },
);
