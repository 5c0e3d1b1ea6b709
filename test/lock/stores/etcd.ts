import { Etcd3 } from 'etcd3';
import * as current from 'herdgate/lock/etcd';
import type { Address, OpenedStore } from '../contract.js';

export const entry = 'rebuild-lock/stores/etcd/index';

export function open({ ports }: Address, _leaseMs: number, { etcdStore } = current): OpenedStore {
  const client = new Etcd3({ hosts: ports.map((port) => `127.0.0.1:${port}`) });
  return { store: etcdStore(client), close: () => client.close() };
}
