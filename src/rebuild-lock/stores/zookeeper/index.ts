import { systemClock } from '../../../base/clock.js';
import { applyOptions, invalidOption, milliseconds } from '../../../base/options.js';
import { withoutText } from '../../secrets.js';
import type { LockStore } from '../../store.js';
import { ROOT } from '../ordered/format.js';
import { OrderedStore } from '../ordered/store.js';
import { type Address, parseConnectString } from './address.js';
import { checkDriver } from './connection.js';
import { ZooKeeperSession } from './session.js';

/** Options of `zookeeperStore`. */
export interface ZooKeeperStoreOptions {
  /** The servers, and optionally a path to keep everything under: `'zk1:2181,zk2:2181,zk3:2181/shop'`. */
  connectString: string;
  /** `'user:password'` for the digest scheme. The nodes that the store makes are then open to that user alone. */
  auth?: string | undefined;
  /** How often to remove expired job records, and the empty parents that crashes leave. Default 600 000. */
  sweepMs?: number | undefined;
}

function checkAuth(value: unknown, name: string): string {
  if (typeof value === 'string' && value.includes(':')) return value;
  throw invalidOption(name, "a string of the form 'user:password'", withoutText(value));
}

/**
 * Locks on ZooKeeper, as ephemeral sequential nodes. They survive the loss of a minority of the servers. It needs the
 * package `node-zookeeper-client`, and connects on first use.
 */
export function zookeeperStore(options: ZooKeeperStoreOptions): LockStore {
  const defaults: { connectString?: Address; auth?: string; sweepMs: number } = { sweepMs: 600_000 };
  const checks = { connectString: parseConnectString, auth: checkAuth, sweepMs: milliseconds(100) };
  const { connectString, auth, sweepMs } = applyOptions(defaults, options, checks);
  const { servers, path } = connectString ?? parseConnectString(undefined, 'connectString');
  checkDriver();
  const settings = { servers, root: `${path}/${ROOT}`, auth, sweepMs };
  return new OrderedStore(
    'ZooKeeper',
    systemClock,
    (timeoutMs, clock) => new ZooKeeperSession(settings, timeoutMs, clock),
  );
}
