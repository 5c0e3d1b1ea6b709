import * as current from 'herdgate/lock/redis';
import type { Address, OpenedStore } from '../contract.js';

export const entry = 'rebuild-lock/stores/redis/index';

export const open = ({ ports }: Address, _leaseMs: number, { redlockStore } = current): OpenedStore => ({
  store: redlockStore(ports.map((port) => `redis://127.0.0.1:${port}`)),
});
