import { Script } from '../../../rebuild-lock/redis-link/script.js';
import { CLAIMS, RANDOM_STAMP } from './prelude.js';

/**
 * Shared: the channel, the notice, a deadline. Per request: entry, claim; lifeMs (0 only removes), the entry's tail.
 * Returns the time and, for each, 1 if it was stored. Storing comes first, so that a full Redis refuses it.
 * Past the deadline it does nothing, and returns only the time.
 */
export const SET = new Script(`${CLAIMS}
if now > tonumber(ARGV[3]) then return { micros } end
local replies = {}
for i = 1, #KEYS / 2 do
  local entryKey, key, lifeMs = KEYS[i * 2 - 1], KEYS[i * 2], ARGV[i * 2 + 2]
  local hold = holdOf(key)
  replies[i] = (hold <= now and lifeMs ~= '0') and 1 or 0
  if replies[i] == 1 then
    redis.call('SET', entryKey, '1|' .. micros .. '|' .. micros .. '|' .. ARGV[i * 2 + 3], 'PX', lifeMs)
  else
    redis.call('DEL', entryKey)
  end
  reset(key, hold)
end
redis.pcall('PUBLISH', ARGV[1], ARGV[2])
return { micros, replies }
`);

/**
 * Shared: the channel, the notice, a random token. Per request: the entry and its claim, or a stamp twice;
 * `key` or `tag`, keepStale, holdMs. Each begins by deleting, so that it works on a full Redis.
 */
export const INVALIDATE = new Script(`${CLAIMS}${RANDOM_STAMP}
local function invalidateKey(entryKey, key, keepStale, hold)
  reset(key, math.max(hold, holdOf(key)))
  local entry = keepStale and redis.call('MGET', entryKey)[1] or ''
  local start, storedAt, ttlMs, keepMs, rest = string.match(entry, '^(1|(%d+)|%d+|)(%d+)|(%d+)()|')
  if not start or keepMs == '0' then return redis.call('DEL', entryKey) end
  local ageMs = math.max(0, now - math.ceil(storedAt / 1000) - 1)
  if ageMs < tonumber(ttlMs) then
    redis.call('SET', entryKey, start .. string.format('%d|', ageMs) .. keepMs .. string.sub(entry, rest), 'PX', keepMs)
  end
end

local function invalidateTag(key, keepStale, hold)
  local random, count, held = string.match(redis.call('MGET', key)[1] or '', '^(.-)%.(%d+)|%d+|(%d+)$')
  local lifeMs = redis.call('PTTL', key)
  redis.call('DEL', key)
  hold = math.max(hold, tonumber(held or 0))
  if not (keepStale and random) then random, count, lifeMs = randomStamp(ARGV[3]), 0, 0 end
  lifeMs = math.max(lifeMs, hold - now)
  if lifeMs > 0 then
    redis.call('SET', key, string.format('%s.%d|%d|%d', random, count + 1, now, hold), 'PX', string.format('%d', lifeMs))
  end
end

for i = 1, #KEYS / 2 do
  local keepStale, hold = ARGV[i * 3 + 2] == '1', now + ARGV[i * 3 + 3]
  if ARGV[i * 3 + 1] == 'key' then
    invalidateKey(KEYS[i * 2 - 1], KEYS[i * 2], keepStale, hold)
  else
    invalidateTag(KEYS[i * 2], keepStale, hold)
  end
end
redis.pcall('PUBLISH', ARGV[1], ARGV[2])
return {}
`);
