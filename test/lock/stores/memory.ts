import { memoryStore } from 'herdgate/lock';
import type { OpenedStore } from '../contract.js';

const store = memoryStore();

export const open = (): OpenedStore => ({ store });
