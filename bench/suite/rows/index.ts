import type { GroupedRow, Row, Shape } from '../harness/row.js';
import { cache } from './cache.js';
import { calls, events } from './calls.js';
import { composing } from './composing.js';
import { network, values } from './data.js';
import { bytes, growth } from './growth.js';
import { http, moreHttp } from './http.js';
import { lockKinds, lockStores, locks } from './locks.js';
import { startUp } from './start-up.js';
import { storms } from './storms.js';
import { hitRates, traffic } from './traffic.js';

/** The rows with a target against the peers get more rounds, and the second that the compiler needs to settle. */
const headline = (rows: Row[]): Row[] => rows.map((row) => ({ rounds: 5, warmUpMs: 800, ...row }));

type Group = [name: string, title: string, rows: Row[]];

const groupsOf = (changes: Shape): Group[] => [
  ['storms', 'Storms', storms.map((storm) => storm(changes))],
  ['cache', 'The cache', headline([...traffic, ...cache])],
  ['http', 'HTTP', [...headline(http), ...moreHttp]],
  ['hit-rates', "The memory tier's hit rate", hitRates],
  ['values', 'Values', values],
  ['network', 'Clients and networks', network],
  ['calls', 'Each way to call the cache', [...calls, ...events]],
  ['composing', 'Entries that compose, and the load limit', composing],
  ['locks', 'Locks', headline(locks)],
  ['lock-stores', 'Lock stores', lockStores],
  ['lock-kinds', 'Kinds of lock', lockKinds],
  ['growth', 'Ten times the size', growth],
  ['footprint', 'Memory and start-up', [...bytes, ...startUp]],
];

/** Every row. `changes` go to the storms that have such a size or time. */
export function rowsOf(changes: Shape): GroupedRow[] {
  return groupsOf(changes).flatMap(([group, title, rows]) => rows.map((row) => ({ ...row, group, title })));
}
