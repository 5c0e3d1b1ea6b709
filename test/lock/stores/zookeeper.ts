import { zookeeperStore } from 'herdgate/lock/zookeeper';
import type { Address, OpenedStore } from '../contract.js';

export const open = ({ ports }: Address): OpenedStore => ({
  store: zookeeperStore({ connectString: ports.map((port) => `127.0.0.1:${port}`).join(',') }),
});
