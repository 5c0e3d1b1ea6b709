import { Script } from '../../../../redis/script.js';
import { CLAIMS, RANDOM_STAMP, TIDY_OWNER } from './prelude.js';

/** A write takes the lease from a running load, which then counts as overruled until it ends. */
const OVERRULE = `
local function overrule(key, claim)
  if string.sub(claim.owner, 1, 1) == '${TIDY_OWNER}' and claim.ends > now then claim.overruled[claim.owner] = claim.ends end
  reset(key, claim)
end
`;

/**
 * Shared: the channel, the notice, a deadline. Per request: entry, claim, the stamp of the entry's dependents;
 * lifeMs (0 only removes), the entry's tail.
 * Returns the time and, for each, 1 if it was stored. Storing comes first, so that a full Redis refuses it.
 * Past the deadline it does nothing, and returns only the time.
 */
export const SET = new Script(`${CLAIMS}${OVERRULE}
if now > tonumber(ARGV[3]) then return { micros } end
local replies = {}
for i = 1, #KEYS / 3 do
  local entryKey, key, lifeMs = KEYS[i * 3 - 2], KEYS[i * 3 - 1], ARGV[i * 2 + 2]
  local found = redis.call('MGET', key, KEYS[i * 3])
  local claim = parse(found[1])
  replies[i] = (claim.hold <= now and lifeMs ~= '0') and 1 or 0
  if replies[i] == 1 then
    redis.call('SET', entryKey, '1|' .. micros .. '|' .. micros .. '|' .. ARGV[i * 2 + 3], 'PX', lifeMs)
  else
    redis.call('DEL', entryKey)
  end
  if found[1] then overrule(key, claim) end
  -- During a hold the stamp has to stay. Nothing has been stored under it.
  if found[2] and claim.hold <= now then redis.call('DEL', KEYS[i * 3]) end
end
redis.pcall('PUBLISH', ARGV[1], ARGV[2])
return { micros, replies }
`);

/**
 * Shared: the channel, the notice, a random token. Per request: `key` or `tag`, keepStale, holdMs. A tag has its stamp
 * in KEYS. A key has its entry, its claim and the two stamps that others depend on it by.
 * Each begins by deleting, so that it works on a full Redis.
 */
export const INVALIDATE = new Script(`${CLAIMS}${RANDOM_STAMP}${OVERRULE}
local function invalidateStamp(key, stamp, keepStale, hold)
  if not stamp and hold <= now then return end
  local random, count, held = string.match(stamp or '', '^(.-)%.(%d+)|%d+|(%d+)$')
  local lifeMs = redis.call('PTTL', key)
  redis.call('DEL', key)
  hold = math.max(hold, tonumber(held or 0))
  if not (keepStale and random) then random, count, lifeMs = randomStamp(ARGV[3]), 0, 0 end
  lifeMs = math.max(lifeMs, hold - now)
  if lifeMs > 0 then
    redis.call('SET', key, string.format('%s.%d|%d|%d', random, count + 1, now, hold), 'PX', string.format('%d', lifeMs))
  end
end

local function invalidateKey(at, keepStale, hold)
  local entryKey, key = KEYS[at], KEYS[at + 1]
  local found = redis.call('MGET', key, KEYS[at + 2], KEYS[at + 3])
  local claim = parse(found[1])
  claim.hold = math.max(hold, claim.hold)
  overrule(key, claim)
  invalidateStamp(KEYS[at + 2], found[2], keepStale, hold)
  invalidateStamp(KEYS[at + 3], found[3], keepStale, hold)
  local entry = keepStale and redis.call('MGET', entryKey)[1] or ''
  local start, storedAt, ttlMs, keepMs, rest = string.match(entry, '^(1|(%d+)|%d+|)(%d+)|(%d+)()|')
  if not start or keepMs == '0' then return redis.call('DEL', entryKey) end
  local ageMs = math.max(0, now - math.ceil(storedAt / 1000) - 1)
  if ageMs < tonumber(ttlMs) then
    redis.call('SET', entryKey, start .. string.format('%d|', ageMs) .. keepMs .. string.sub(entry, rest), 'PX', keepMs)
  end
end

local at = 1
for i = 4, #ARGV, 3 do
  local keepStale, hold = ARGV[i + 1] == '1', now + ARGV[i + 2]
  if ARGV[i] == 'key' then
    invalidateKey(at, keepStale, hold)
    at = at + 4
  else
    invalidateStamp(KEYS[at], redis.call('MGET', KEYS[at])[1], keepStale, hold)
    at = at + 1
  end
end
redis.pcall('PUBLISH', ARGV[1], ARGV[2])
return {}
`);

/** Arguments: the channel, a notice. Its key only chooses the server. */
export const ANNOUNCE = new Script("redis.pcall('PUBLISH', ARGV[1], ARGV[2]) return 1");
