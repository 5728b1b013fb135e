import { expect, test } from '@jest/globals';
import { readClassNames } from '../../../../gpu-worker/servable/processing/model-files.ts';

const read = (path, content) => readClassNames(async () => Buffer.from(content), 'classes.names', path);

test.each([
  ['labels.txt', 'café\nhot dog\n'],
  ['labels.txt', '\ufeffcafé \r\nhot dog\r\n\r\n'],
  ['labels.txt', 'café\rhot dog'],
  ['labels.txt', Buffer.from('\ufeffcafé\r\nhot dog', 'utf16le')],
  ['labels.json', '["café", "hot dog"]'],
  ['labels.json', '{"1": ["n07697537", "hot dog"], "0": ["n07920052", "café"]}'],
  ['config.json', '{"model_type": "vit", "id2label": {"0": "café", "1": "hot dog"}}'],
])('%s holding %j gives the names in order', async (path, content) => {
  expect(await read(path, content)).toEqual(['café', 'hot dog']);
});

test.each([
  ['labels.txt', Buffer.from('café', 'latin1'), /not UTF-8/],
  ['labels.txt', '\n', /is empty/],
  ['labels.json', '{"1": "a", "2": "b"}', /from "0" up/],
  ['labels.json', '{"a": 0, "b": 1}', /from "0" up/],
  ['labels.json', '"ab"', /list of names/],
  ['labels.json', 'a\nb', /not JSON/],
])('%s holding %j is refused', async (path, content, reason) => {
  await expect(read(path, content)).rejects.toThrow(reason);
});
