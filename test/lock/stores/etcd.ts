import { Etcd3 } from 'etcd3';
import { etcdStore } from 'herdgate/lock/etcd';
import type { Address, OpenedStore } from '../contract.js';

export function open({ ports }: Address): OpenedStore {
  const client = new Etcd3({ hosts: ports.map((port) => `127.0.0.1:${port}`) });
  return { store: etcdStore(client), close: () => client.close() };
}
