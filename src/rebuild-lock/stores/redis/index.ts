export type { RedisClient, RedisSource } from '../../redis-link/client.js';
export { type RedlockStoreOptions, redlockStore } from '../redlock/store.js';
export { type RedisStoreOptions, redisStore } from './store.js';
