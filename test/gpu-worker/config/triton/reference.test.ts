import { execFileSync } from 'node:child_process';
import { describe, expect, test } from '@jest/globals';
import { packagePath } from '../../../../contracts/installation.ts';
import { fromJsonForm } from '../../../../gpu-worker/config/text-format/json-form.ts';
import { parseTextFormat } from '../../../../gpu-worker/config/text-format/parse.ts';
import { configType } from '../../../../gpu-worker/config/triton/read-config.ts';
import { propertyRuns } from '../../../support/property.ts';
import { pythonProgram } from '../../../support/python.ts';

const { seed, numRuns } = propertyRuns(200);
const script = packagePath('test/gpu-worker/config/triton/reference-configs.py');
const cases = execFileSync(pythonProgram('triton'), [script, seed, numRuns].map(String), {
  encoding: 'utf8',
  maxBuffer: 2 ** 28,
})
  .trim()
  .split('\n')
  .map((line) => JSON.parse(line));

// Going by the wire also holds our field numbers to Triton's, which gRPC's ModelConfig depends on.
const type = configType();
const fromWire = (bytes) => type.toObject(type.decode(bytes), { defaults: true, longs: Number });
const normal = (message) => fromWire(type.encode(type.fromObject(message)).finish());
const reference = (hex) => fromWire(Buffer.from(hex, 'hex'));

function read(text) {
  try {
    return normal(parseTextFormat(type, text, 'f'));
  } catch (error) {
    expect(error.message).toMatch(/^f:\d+:\d+: /);
    return error.message;
  }
}

describe("a random config from Triton's own schema reads as Python's protobuf reads it", () => {
  test('as text', () => {
    expect(cases).toHaveLength(numRuns);
    for (const { text, wire } of cases) expect([text, read(text)]).toEqual([text, reference(wire)]);
  });

  test('as JSON', () => {
    for (const { json, wire } of cases)
      expect(normal(fromJsonForm(type, json, 'f'))).toEqual(reference(wire));
  });

  test('once damaged, if Python still reads it', () => {
    const readable = cases.filter(({ damagedWire }) => damagedWire !== null);
    expect(readable.length).toBeGreaterThan(numRuns / 20);
    for (const { damaged, damagedWire } of readable) {
      const ours = read(damaged);
      // Python keeps a stray backslash, which Triton's C++ parser refuses too.
      if (/is not an escape/.test(ours)) continue;
      expect([damaged, ours]).toEqual([damaged, reference(damagedWire)]);
    }
  });

  test('and what Python refuses is refused, unless the damage changes nothing that is read', () => {
    const refused = cases.filter(({ damagedWire }) => damagedWire === null);
    expect(refused.length).toBeGreaterThan(numRuns / 20);
    for (const { damaged, wire } of refused) {
      const ours = read(damaged);
      // A list may end with a comma here, and any field of `optimization` is only noted as having no effect.
      if (typeof ours === 'string' || /,\s*\]/.test(damaged)) continue;
      expect([damaged, ours]).toEqual([damaged, { ...reference(wire), optimization: ours.optimization }]);
    }
  });
});
