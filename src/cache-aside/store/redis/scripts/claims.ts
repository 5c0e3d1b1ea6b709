import { Script } from '../../../../redis/script.js';
import { BACKOFF } from '../../../local/failures.js';
import { MAX_LOADS_PER_KEY } from '../../store.js';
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

local function decide(key, entry, record, handover, request)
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

  local claim = parse(record)
  local isMine = string.sub(claim.owner, 1, #token + 1) == token .. '@'
  local heldUntil, running, firstEnd = claim.owner ~= '' and claim.ends or 0, 0, math.huge
  for _, till in pairs(claim.overruled) do running, firstEnd = running + 1, math.min(firstEnd, till) end
  if running >= ${MAX_LOADS_PER_KEY} then heldUntil = math.max(heldUntil, firstEnd) end
  if heldUntil > now and not isMine then
    if not claim.waiters then
      claim.waiters = true
      save(key, redis.call('PTTL', key) + 1, claim)
    end
    return { 'held', claim.failures, claim.errors, heldUntil - now }
  end
  if claim.owner == '' and claim.ends > now then
    if not string.find(flags, 'o') then return { 'backoff', claim.failures, claim.errors, claim.ends - now } end
    claim.failures = 0
  end
  if not isMine then claim.owner = token .. '@' .. micros end
  claim.ends = ends
  save(key, tonumber(lifeMs), claim)
  return { 'won', claim.failures, claim.errors, claim.hold > now and 1 or 0, claim.owner }
end

local replies, decided = {}, {}
for i = 1, #ARGV - 1 do
  local at = (i - 1) * keysEach
  local key = KEYS[at + 2]
  -- A refresh and a miss of one key can be in one batch.
  if decided[key] then found[at + 2] = redis.call('GET', key) end
  decided[key] = true
  replies[i] = decide(key, found[at + 1], found[at + 2], keysEach == 3 and found[at + 3], ARGV[i + 1])
end
return { micros, replies }
`);

/** Shared: leaseMs. Per request: the claim; owner, lifeMs. Returns 1 for each record that still names the owner. */
export const RENEW = new Script(`${CLAIMS}
local replies = {}
for i, key in ipairs(KEYS) do
  local claim, mine = parse(redis.call('GET', key)), ARGV[i * 2]
  replies[i] = (claim.owner == mine or claim.overruled[mine]) and 1 or 0
  if claim.owner == mine then
    claim.ends = now + ARGV[1]
    save(key, tonumber(ARGV[i * 2 + 1]), claim)
  elseif replies[i] == 1 then
    claim.overruled[mine] = now + ARGV[1]
    save(key, redis.call('PTTL', key), claim)
  end
end
return replies
`);

/**
 * Gives a lease back to an owner who timed out, if the record is as its release left it: a write or another load would
 * have changed it. Keys: the claim. Arguments: owner, leaseMs, what the release returned.
 */
export const RECLAIM = new Script(`${CLAIMS}
local claim = parse(redis.call('GET', KEYS[1]))
if claim.owner ~= ARGV[1] and (claim.owner ~= '' or claim.ends ~= tonumber(ARGV[3])) then return 0 end
claim.owner, claim.ends = ARGV[1], now + ARGV[2]
save(KEYS[1], tonumber(ARGV[2]), claim)
return 1
`);

/** Keys: the claim. Returns 1 if a load has the lease. */
export const IS_LEASED = new Script(`${CLAIMS}
local claim = parse(redis.call('GET', KEYS[1]))
return (claim.owner ~= '' and claim.ends > now) and 1 or 0
`);

/**
 * Shared: the channel. Per request: entry, claim, hand-over; `owner|lifeMs|mode,version,…|` and the entry's tail.
 * Further keys, if there are any, are stamps that must not have changed: the namespace's, then one for each version.
 * Modes: `s` stores; `b` stores an entry so brief that waiters could miss it; `0` removes the entry and hands over;
 * `h` only hands over; `x` is overruled.
 * Returns the time and, for each, 1 if the owner's claim stood. A refused value is handed over as of its claim.
 */
export const COMMIT = new Script(`${CLAIMS}
local count, claims, replies = #ARGV - 1, {}, {}
for i = 1, count do claims[i] = KEYS[i * 3 - 1] end
for at = count * 3 + 1, #KEYS do claims[at - count * 2] = KEYS[at] end
local records = redis.call('MGET', unpack(claims))
local stampNow = claims[count + 1] and string.match(records[count + 1] or '', '^[^|]*')
-- Deleting comes first: a full Redis lets a script write once it has begun to.
local owned, parsed = {}, {}
-- Two loads of one key can be in one batch, and the second has to see what the first did to the record.
local function claimAt(i)
  parsed[claims[i]] = parsed[claims[i]] or parse(records[i])
  return parsed[claims[i]]
end
for i = 1, count do
  local owner = string.match(ARGV[i + 1], '^[^|]*')
  replies[i] = records[i] and string.match(records[i], '^[^;|]*') == owner and 1 or 0
  if replies[i] == 1 then
    owned[#owned + 1] = claims[i]
  elseif records[i] then
    forget(claims[i], claimAt(i), owner)
  end
end
if #owned > 0 then redis.call('DEL', unpack(owned)) end

local stampAt = count + 1
for i = 1, count do
  local beganAt, lifeMs, mode, versions, tail, stamp =
    string.match(ARGV[i + 1], '^[^@]*@(%d+)|(%d+)|(.)([^|]*)|()%d+|%d+|([^|]*)')
  local entry = '1|' .. micros .. '|' .. beganAt .. '|' .. string.sub(ARGV[i + 1], tail)
  local waiters = true
  if replies[i] == 1 and string.sub(records[i], -4) == '|0|0' and not string.find(records[i], ';', 1, true) then
    waiters = false
  elseif replies[i] == 1 then
    local claim = claimAt(i)
    waiters = claim.waiters
    reset(claims[i], claim)
  end
  if mode == 'x' or (stampNow and stamp ~= stampNow) then replies[i] = 0 end
  if versions ~= '' then
    for version in string.gmatch(versions, '[^,]+') do
      stampAt = stampAt + 1
      if string.match(records[stampAt] or '', '^[^|]*') ~= version then replies[i] = 0 end
    end
  end

  if replies[i] == 1 and mode == '0' then
    redis.call('DEL', KEYS[i * 3 - 2])
  elseif replies[i] == 1 and mode ~= 'h' then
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
 * Frees claims that have no value to commit. Shared: the channel. Per request: entry, claim, the stamp of the entry's
 * dependents; owner, ending, notice. An `answer` removes the entry as a write does.
 * Returns 0 for a claim that was not the owner's, and otherwise the record's new `until`.
 */
export const RELEASE = new Script(`${CLAIMS}
local replies = {}
for i = 1, #KEYS / 3 do
  local entryKey, key = KEYS[i * 3 - 2], KEYS[i * 3 - 1]
  local mine, ending, notice = ARGV[i * 3 - 1], ARGV[i * 3], ARGV[i * 3 + 1]
  local claim = parse(redis.call('GET', key))
  local waiters = claim.waiters
  replies[i] = 0
  if claim.owner == mine or string.match(claim.owner, '^[^@]+') == mine then
    redis.call('DEL', key)
    claim.owner, claim.ends, claim.waiters = '', now, false
    if ending ~= 'unused' then claim.errors = claim.errors + 1 end
    if ending == 'answer' then
      claim.failures = 0
      if redis.call('DEL', entryKey) == 1 then
        redis.call('DEL', KEYS[i * 3])
        redis.pcall('PUBLISH', ARGV[1], notice)
      end
    elseif ending ~= 'unused' then
      claim.failures = math.max(claim.failures + 1, ending == 'backoff' and ${BACKOFF.after} or 0)
      if claim.failures >= ${BACKOFF.after} then
        claim.ends = now + math.min(${BACKOFF.firstMs} * 2 ^ (claim.failures - ${BACKOFF.after}), ${BACKOFF.maxMs})
      end
    end
    save(key, (claim.failures > 0 or (waiters and claim.errors > 0)) and ${BACKOFF.forgetMs} or 0, claim)
    replies[i] = claim.ends
  else
    waiters = forget(key, claim, mine)
  end
  if waiters then redis.pcall('PUBLISH', ARGV[1], 'w' .. entryKey) end
end
return replies
`);
