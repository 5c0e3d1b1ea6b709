import { Script } from '../../../rebuild-lock/redis-link/script.js';
import { CLOCK, RANDOM_STAMP } from './prelude.js';

/** Keys: any. Returns Redis's time in microseconds and the values. */
export const READ = new Script(`${CLOCK}
return { micros, redis.call('MGET', unpack(KEYS)) }
`);

/**
 * Shared: a random token. Per request: the stamp; how long it must live, or 0 to only read it.
 * Returns the time and the stamps. A full or read-only Redis leaves a stamp missing.
 */
export const STAMPS = new Script(`${CLOCK}${RANDOM_STAMP}
local stamps = redis.call('MGET', unpack(KEYS))
for i, key in ipairs(KEYS) do
  local lifeMs = ARGV[i + 1]
  if lifeMs ~= '0' and not stamps[i] then
    local stamp = randomStamp(ARGV[1]) .. '.0|0|0'
    stamps[i] = redis.pcall('SET', key, stamp, 'PX', lifeMs).ok and stamp or false
  elseif lifeMs ~= '0' and redis.call('PTTL', key) < tonumber(lifeMs) then
    redis.pcall('PEXPIRE', key, lifeMs)
  end
end
return { micros, stamps }
`);
