import type { CacheOptions } from 'herdgate';
import { type Cached, herdgate, type Use } from '../contenders/caches.js';
import * as uses from '../contenders/uses.js';
import { mixed } from '../contenders/values.js';
import { hits, misses, type Workload } from '../contenders/workloads.js';
import { field, type Row, rate, type Target } from '../harness/row.js';

/** A kind of call, with the cache's options that lead to it. */
interface Path {
  what: string;
  workload: Workload;
  options?: CacheOptions;
}

const memoryHit: Path = { what: 'Memory hit', workload: hits({ value: mixed, keys: 2000 }) };
const miss = (callers: number): Path => ({ what: `Cold miss, ${callers} at once`, workload: misses(callers, mixed) });
const redisHit: Path = {
  what: 'Redis hit, 256 at once',
  workload: hits({ value: mixed, keys: 2000, concurrency: 256 }),
  options: { memory: false },
};

/** One way to call herdgate against a plainer one. */
function compared(
  name: string,
  path: Path,
  how: string,
  use: Use,
  [plainName, plain]: [string, Use?],
  target?: Target,
): Row {
  const cached = (each?: Use): Cached => herdgate(path.options, each);
  return {
    name,
    work: `${path.what}, ${how}`,
    server: 'redis',
    measures: [rate('calls/s', target)],
    ...field(path.workload, { herdgate: cached(use), rivals: { [plainName]: cached(plain) } }),
  };
}

const busyPages: Path = { what: 'Memory hit', workload: hits({ value: mixed, keys: 40, concurrency: 32 }) };
const twenty = 'built from 20 cached calls';

function limited(name: string, callers: number): Row {
  const { what, workload } = miss(callers);
  const rivals = { 'no limit': herdgate({ maxConcurrentLoads: Infinity }) };
  return {
    name,
    work: `${what}, through the adaptive load limit`,
    server: 'redis',
    measures: [rate('calls/s')],
    ...field(workload, { herdgate: herdgate(), rivals }),
  };
}

export const composing: Row[] = [
  compared('nested-hit', memoryHit, twenty, uses.nested(20), ['no dependencies'], { ratio: 0.8 }),
  compared(
    'nested-hit-large',
    busyPages,
    'built from 500 cached calls, while 1% of calls write other keys',
    uses.amidWrites(uses.nested(500)),
    ['no dependencies', uses.amidWrites()],
  ),
  compared('nested-redis-hit', redisHit, twenty, uses.nested(20), ['no dependencies']),
  compared('nested-miss', miss(64), twenty, uses.nested(20), ['`track: false`', uses.nested(20, { track: false })]),
  compared('wrap-many-hit', memoryHit, '`wrapMany`', uses.wrappedMany, ['`wrap`', uses.wrapped]),
  compared('wrap-many-miss', miss(16), '`wrapMany`', uses.wrappedMany, ['`wrap`', uses.wrapped]),
  compared('wrap-many-miss-large', miss(2000), '`wrapMany`', uses.wrappedMany, ['`wrap`', uses.wrapped]),
  compared('result-tags-redis-hit', redisHit, 'two `resultTags`', uses.resultTagged(2), ['`tags`', uses.manyTags(2)]),
  compared('result-tags-miss', miss(256), 'two `resultTags`', uses.resultTagged(2), ['`tags`', uses.manyTags(2)]),
  compared('result-tags-miss-large', miss(64), '100 `resultTags`', uses.resultTagged(100), [
    '`tags`',
    uses.manyTags(100),
  ]),
  compared('version-hit', memoryHit, '`version`', uses.calledWith({ version: '2' }), [
    'no version',
    uses.calledWith({}),
  ]),
  compared('version-redis-hit', redisHit, '`version`', uses.calledWith({ version: '2' }), ['no version']),
  compared('version-miss', miss(256), '`version`', uses.calledWith({ version: '2' }), ['no version']),
  limited('limited-miss', 16),
  limited('limited-miss-large', 2000),
];
