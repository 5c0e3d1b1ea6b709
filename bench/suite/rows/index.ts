import type { Row } from '../harness/row.js';
import { cache } from './cache.js';
import { calls, events } from './calls.js';
import { network, values } from './data.js';
import { bytes, growth } from './growth.js';
import { http } from './http.js';
import { lockKinds, lockStores, locks } from './locks.js';

export const groups: Record<string, Row[]> = {
  cache,
  http,
  locks,
  'lock-stores': lockStores,
  'lock-kinds': lockKinds,
  calls,
  values,
  network,
  events,
  growth,
  bytes,
};

export const rows = Object.values(groups).flat();
