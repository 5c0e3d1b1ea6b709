import * as current from 'herdgate/lock/zookeeper';
import type { Address, OpenedStore } from '../contract.js';

export const entry = 'rebuild-lock/stores/zookeeper/index';

export const open = ({ ports }: Address, _leaseMs: number, { zookeeperStore } = current): OpenedStore => ({
  store: zookeeperStore({ connectString: ports.map((port) => `127.0.0.1:${port}`).join(',') }),
});
