import type { IOptions, Namespace } from 'etcd3';
import * as etcd3 from 'etcd3';
import { systemClock } from '../../../base/clock.js';
import { describe, UsageError, unsupportedPeer } from '../../../base/errors.js';
import { withoutText } from '../../secrets.js';
import type { LockStore } from '../../store.js';
import { OrderedStore } from '../ordered/store.js';
import { EtcdSession } from './session.js';

/**
 * Locks on etcd, as keys under a lease in the order of their revisions. They survive the loss of a minority of the
 * members. `client` is an `Etcd3` from the package `etcd3`, or a namespace of one. The store opens connections
 * of its own with that client's options, and the client stays yours to close.
 */
export function etcdStore(client: Namespace): LockStore {
  if (typeof client?.leaseClient?.leaseGrant !== 'function') {
    const message = `etcdStore takes a client from the package etcd3 (npm install etcd3), as in etcdStore(new Etcd3({ hosts })), but got ${describe(withoutText(client))}`;
    throw new UsageError('INVALID_ARGUMENT', message);
  }
  if (!etcd3.GRPCInvalidArgumentError) throw unsupportedPeer('herdgate/lock/etcd', 'etcd3', '1.1');
  const { options } = client as unknown as { options: IOptions };
  const store = new OrderedStore(
    'etcd',
    systemClock,
    (timeoutMs, clock) => new EtcdSession(options, client.prefix, timeoutMs, clock),
  );
  // A job record's time is rounded up to whole seconds, and to 2 s at least. etcd removes it up to 0.5 s later.
  return Object.assign(store, { shortestEveryMs: 3000 });
}
