import { execFile } from 'node:child_process';
import { isDeepStrictEqual, promisify } from 'node:util';
import fc from 'fast-check';
import { createCache } from 'herdgate';
import { expect, test } from 'vitest';

/** Enough entries of one shape for it to be compiled, each read until it is copied from its tree. */
async function lastCopies(value) {
  const cache = createCache();
  const copies = [];
  for (let key = 0; key < 6; key++)
    for (let read = 0; read < 3; read++) await cache.getOrRebuild(`${key}`, () => value);
  for (let key = 0; key < 6; key++) copies.push(await cache.get(`${key}`));
  return copies;
}

test('any key stays text in a compiled copy', async () => {
  const tricky = [
    '__proto__',
    '"',
    "'",
    '`',
    '\\',
    '\n',
    '\u2028',
    '\ud800',
    '"]}); throw 1; ({["',
    '*/',
    '',
    '0',
    'node',
    'used0',
    '$',
  ];
  const key = fc.oneof(fc.constantFrom(...tricky), fc.string({ unit: 'binary' }));
  const { value } = fc.letrec((tie) => ({
    value: fc.oneof(
      { maxDepth: 3 },
      fc.oneof(fc.double(), fc.string(), fc.date({ noInvalidDate: true }), fc.constantFrom(null, undefined)),
      fc.array(tie('value'), { maxLength: 10 }),
      fc.array(fc.tuple(key, tie('value')), { maxLength: 5 }).map(Object.fromEntries),
    ),
  }));
  await fc.assert(
    fc.asyncProperty(value, async (original) => {
      for (const copy of await lastCopies([original])) {
        expect(isDeepStrictEqual(copy, [original])).toBe(true);
        expect(Object.keys(copy[0] ?? {})).toEqual(Object.keys(original ?? {}));
      }
    }),
    { seed: 20270105, numRuns: 300 },
  );
});

test('shapes that differ only in the depth of a field do not share a copier', async () => {
  const cache = createCache();
  const rows = [
    { a: null, b: [1] },
    { a: [1], b: null },
    { a: { b: [1] } },
    { a: new Date(1), b: [[1]] },
    { a: 1 },
    {},
  ];
  for (let round = 0; round < 8; round++) {
    for (const [index, row] of rows.entries()) {
      const copies = [];
      for (let read = 0; read < 4; read++) copies.push(await cache.getOrRebuild(`${round}:${index}`, () => row));
      expect(copies).toStrictEqual([row, row, row, row]);
      const parts = copies.flatMap(Object.values).filter((part) => part instanceof Object);
      expect(new Set(parts).size).toBe(parts.length);
    }
  }
});

test('copies are made where code cannot be compiled', async () => {
  const source = `import { createCache } from 'herdgate';
    const [cache, rows] = [createCache(), Array.from({ length: 9 }, () => ({ at: new Date(0) }))];
    for (let read = 0; read < 3; read++) await cache.getOrRebuild('key', () => rows);
    console.log((await cache.get('key'))[8].at.getTime());`;
  const flags = ['--disallow-code-generation-from-strings', '--import', 'tsx', '--input-type=module', '--eval', source];
  expect((await promisify(execFile)(process.execPath, flags)).stdout).toBe('0\n');
});
