import { redlockStore } from 'herdgate/lock/redis';
import type { Address, OpenedStore } from '../contract.js';

export const open = ({ ports }: Address): OpenedStore => ({
  store: redlockStore(ports.map((port) => `redis://127.0.0.1:${port}`)),
});
