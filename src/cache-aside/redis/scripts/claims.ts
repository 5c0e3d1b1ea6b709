import { Script } from '../../../rebuild-lock/redis-link/script.js';
import { BACKOFF } from '../../flight/failures.js';
import { CLAIMS } from './prelude.js';

/** How long a value that was not stored waits for its waiters. It spans several of their polls. */
export const HANDOVER_MS = 3000;

/**
 * Shared: leaseMs. Per request: entry, claim, hand-over; `token|lifeMs|seen|waitingSince|flags`.
 * The flags have `o` to override the back-off, and `t` if the bidder takes the seen entry's TTL to be over.
 * A batch in which nobody has waited leaves the hand-overs out.
 * Returns the time and a reply each: 1 for a plain win, or a list that starts with the outcome.
 * The owner is the token and the time of the win, so that a copy of the request that arrives late is another owner.
 */
export const CLAIM = new Script(`${CLAIMS}
local ends = now + ARGV[1]
local plainWin = string.format('@%s|%d|0|0|0|0', micros, ends)
local found, keysEach = redis.call('MGET', unpack(KEYS)), #KEYS / (#ARGV - 1)

local function claim(key, entry, record, handover, request)
  local token, lifeMs, seen, waitingSince, flags = string.match(request, '^(.-)|(%d+)|(%d*)|(%d*)|(%a*)$')
  if (entry and string.match(entry, '^1|(%d+)|') or '') ~= seen then return { 'changed' } end
  if seen ~= '' and string.find(flags, 't') then
    if seen + string.match(entry, '^1|%d+|%d+|(%d+)|') * 1000 > tonumber(micros) then return { 'early' } end
  end
  if handover and waitingSince ~= '' then
    local asOf, value = string.match(handover, '^(%d+)|()')
    if tonumber(asOf) > tonumber(waitingSince) then return { 'handed', asOf, string.sub(handover, value) } end
  end
  if not record then
    redis.call('SET', key, token .. plainWin, 'PX', lifeMs)
    return 1
  end

  local owner, till, failures, errors, hold, waiters = parse(record)
  local isMine = string.sub(owner, 1, #token + 1) == token .. '@'
  if till > now and not isMine then
    if owner ~= '' then
      if not waiters then save(key, redis.call('PTTL', key) + 1, owner, till, failures, errors, hold, true) end
      return { 'held', failures, errors, till - now }
    end
    if not string.find(flags, 'o') then return { 'backoff', failures, errors, till - now } end
    failures = 0
  end
  if not isMine then owner = token .. '@' .. micros end
  save(key, tonumber(lifeMs), owner, ends, failures, errors, hold, waiters)
  return { 'won', failures, errors, hold > now and 1 or 0, owner }
end

local replies = {}
for i = 1, #ARGV - 1 do
  local at = (i - 1) * keysEach
  replies[i] = claim(KEYS[at + 2], found[at + 1], found[at + 2], keysEach == 3 and found[at + 3], ARGV[i + 1])
end
return { micros, replies }
`);

/** Shared: leaseMs. Per request: the claim; owner, lifeMs. Returns 1 for each claim that is still the owner's. */
export const RENEW = new Script(`${CLAIMS}
local replies = {}
for i, key in ipairs(KEYS) do
  local owner, _, failures, errors, hold, waiters = parse(redis.call('GET', key))
  replies[i] = owner == ARGV[i * 2] and 1 or 0
  if replies[i] == 1 then save(key, tonumber(ARGV[i * 2 + 1]), owner, now + ARGV[1], failures, errors, hold, waiters) end
end
return replies
`);

/**
 * Shared: the channel. Per request: entry, claim, hand-over; `owner|lifeMs|mode|` and the entry's tail.
 * A last key, if there is one, is the namespace's stamp, which must still be the entry's.
 * Modes: `s` stores; `b` stores an entry so brief that waiters could miss it; `0` only hands over; `x` is overruled.
 * Returns the time and, for each, 1 if the owner's claim stood. A refused value is handed over as of its claim.
 */
export const COMMIT = new Script(`${CLAIMS}
local count, claims, replies = #ARGV - 1, {}, {}
for i = 1, count do claims[i] = KEYS[i * 3 - 1] end
claims[count + 1] = KEYS[count * 3 + 1]
local records = redis.call('MGET', unpack(claims))
local stampNow = claims[count + 1] and string.match(records[count + 1] or '', '^[^|]*')
-- Deleting comes first: a full Redis lets a script write once it has begun to.
local owned = {}
for i = 1, count do
  local owner = string.match(ARGV[i + 1], '^[^|]*|')
  replies[i] = records[i] and string.sub(records[i], 1, #owner) == owner and 1 or 0
  if replies[i] == 1 then owned[#owned + 1] = claims[i] end
end
if #owned > 0 then redis.call('DEL', unpack(owned)) end

for i = 1, count do
  local beganAt, lifeMs, mode, tail, stamp = string.match(ARGV[i + 1], '^[^@]*@(%d+)|(%d+)|(.)|()%d+|%d+|([^|]*)')
  local entry = '1|' .. micros .. '|' .. beganAt .. '|' .. string.sub(ARGV[i + 1], tail)
  local waiters = true
  if replies[i] == 1 and string.sub(records[i], -4) == '|0|0' then
    waiters = false
  elseif replies[i] == 1 then
    local hold
    hold, waiters = select(5, parse(records[i]))
    reset(claims[i], hold)
  end
  if mode == 'x' or (stampNow and stamp ~= stampNow) then replies[i] = 0 end

  if replies[i] == 1 and mode == '0' then
    redis.call('DEL', KEYS[i * 3 - 2])
  elseif replies[i] == 1 then
    redis.call('SET', KEYS[i * 3 - 2], entry, 'PX', lifeMs)
  end
  if waiters and (replies[i] == 0 or mode ~= 's') then
    local asOf = replies[i] == 1 and micros or beganAt
    if tonumber(string.match(redis.call('GETRANGE', KEYS[i * 3], 0, 20), '^%d+') or 0) < tonumber(asOf) then
      redis.pcall('SET', KEYS[i * 3], asOf .. '|' .. entry, 'PX', ${HANDOVER_MS})
    end
  end
  if waiters then redis.pcall('PUBLISH', ARGV[1], 'w' .. KEYS[i * 3 - 2]) end
end
return { micros, replies }
`);

/**
 * Frees claims that have no value to commit. Shared: the channel. Per request: entry, claim; owner, ending, notice.
 * Endings: `unused`; `failure`, which counts towards the back-off; `answer`, which removes the entry and sends the notice.
 * Returns 1 for each claim that was the owner's.
 */
export const RELEASE = new Script(`${CLAIMS}
local replies = {}
for i = 1, #KEYS / 2 do
  local entryKey, key = KEYS[i * 2 - 1], KEYS[i * 2]
  local mine, ending, notice = ARGV[i * 3 - 1], ARGV[i * 3], ARGV[i * 3 + 1]
  local owner, _, failures, errors, hold, waiters = parse(redis.call('GET', key))
  -- After a lost reply the owner knows only its token.
  replies[i] = (owner == mine or string.match(owner, '^[^@]+') == mine) and 1 or 0
  if replies[i] == 1 then
    reset(key, hold)
    local backoff = 0
    if ending ~= 'unused' then errors = errors + 1 end
    if ending == 'failure' then
      failures = failures + 1
      if failures >= ${BACKOFF.after} then
        backoff = math.min(${BACKOFF.firstMs} * 2 ^ (failures - ${BACKOFF.after}), ${BACKOFF.maxMs})
      end
    elseif ending == 'answer' then
      failures = 0
      if redis.call('DEL', entryKey) == 1 then redis.pcall('PUBLISH', ARGV[1], notice) end
    end
    if failures > 0 or (waiters and errors > 0) then
      save(key, ${BACKOFF.forgetMs}, '', now + backoff, failures, errors, hold, false)
    end
    if waiters then redis.pcall('PUBLISH', ARGV[1], 'w' .. entryKey) end
  end
end
return replies
`);
