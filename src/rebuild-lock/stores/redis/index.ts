export type { RedisClient, RedisSource } from '../../../redis/client.js';
export { type RedlockStoreOptions, redlockStore } from '../redlock/store.js';
export { type RedisStoreOptions, redisStore } from './store.js';
