import type { IOptions, Namespace } from 'etcd3';
import { describe, UsageError } from '../../../base/errors.js';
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
    const message = `etcdStore takes a client from the package etcd3 (npm install etcd3), as in etcdStore(new Etcd3({ hosts })), but got ${describe(client)}`;
    throw new UsageError('INVALID_ARGUMENT', message);
  }
  const { options } = client as unknown as { options: IOptions };
  return new OrderedStore('etcd', (timeoutMs) => new EtcdSession(options, client.prefix, timeoutMs));
}
