import { Script } from '../../../redis/script.js';
import { QUEUE_LUA } from './queue-lua.js';

/**
 * Runs a batch of lock operations.
 *
 * KEYS: the fence counter, then each operation's lock (and after the lock of `writeJob`, its record).
 * ARGV: who asks (`inbox pid host`), the prefix of the inbox channels, and the lines `operation|subject|detail`.
 *
 * A lock with one claim, the usual case, is a string: `1 token permits askedAt fence since inbox pid host`, where 1 is
 * the format's version. A second claim turns it into a queue. Fences travel as text, since Lua prints only 14 digits.
 */
export const LOCK_SCRIPT = new Script(`
local who, channels = ARGV[1], ARGV[2]
local time = redis.call('TIME')
local micros = time[1] * 1000000 + time[2]
local now = math.floor(micros / 1000)
${QUEUE_LUA}
-- Locks that were free all take the batch's first fence. A claim that joins a queue takes the next one.
local firstFence, lastFence, stamp
local function startFences()
  firstFence = math.max(micros, (tonumber(redis.call('GET', KEYS[1])) or 0) + 1)
  lastFence = firstFence
  stamp = string.format(' %d %d %s', firstFence, now, who)
end

local function parse(value)
  local token, permits, fence, since, owner = value:match('^1 (%S+) (%d+) %d+ (%d+) (%d+) (.-)!?$')
  return token, { permits = tonumber(permits), fence = fence, since = tonumber(since), who = owner }
end

local function owns(value, token)
  return value:find(token, 3, true) == 3 and value:byte(#token + 3) == 32
end

-- The lock's string, or false if it is free; and its queue, if it has one.
local function read(key)
  -- Unlike GET, MGET takes a hash for a missing key, and adds nothing to the server's error counts.
  local value = redis.call('MGET', key)[1]
  return value, not value and loadQueue(key)
end

local function toQueue(key, value)
  local queue, leftMs = newQueue(key), redis.call('PTTL', key)
  local token, claim = parse(value)
  redis.call('DEL', key)
  seat(queue, claim, claim.since)
  extend(queue, token, claim, leftMs)
  return queue
end

local function holderIn(queue, token)
  local claim = queue and get(queue, token)
  return claim and claim.since and claim
end

-- The fence, or minus the time until a claim ahead can expire, or 0 if Redis is too full for a new lock. 'wait' queues,
-- 'try' does not, and 'knock' is a try that leaves a mark for the holder.
local function acquire(key, subject, leaseMs, style)
  if not stamp then startFences() end
  local set = redis.pcall('SET', key, '1 ' .. subject .. stamp, 'NX', 'PX', leaseMs)
  if set and set.ok then return firstFence end
  -- Any error but a full Redis fails the whole batch, as it is.
  if set and not set.err:find('OOM ') then redis.call('SET', key, '1 ' .. subject .. stamp, 'NX', 'PX', leaseMs) end

  local token, permits, askedAt = subject:match('(%S+) (%d+) (%d+)')
  permits = tonumber(permits)
  local value, queue = read(key)
  if set and not value and not queue then
    return 0
  elseif value and owns(value, token) then
    redis.call('PEXPIRE', key, leaseMs)
    return tonumber(select(2, parse(value)).fence)
  elseif value and style ~= 'wait' and permits == 1 then
    if style == 'knock' and value:sub(-1) ~= '!' then redis.pcall('APPEND', key, '!') end
    return -1
  end

  queue = queue or (value and toQueue(key, value)) or newQueue(key)
  local claim = get(queue, token)
  if not claim then
    lastFence = lastFence + 1
    claim = { permits = permits, fence = string.format('%d', lastFence), who = who }
    if not queue.first and hasRoom(queue, permits) then seat(queue, claim, now)
    elseif style == 'wait' then enqueue(queue, token, claim)
    else return -1, queue end
  end
  claim.askedAt = askedAt
  extend(queue, token, claim, leaseMs)
  return claim.since and tonumber(claim.fence) or now - queue.sweepAt - 1, queue
end

-- Each returns its reply, and the queue to save if it opened one.
local operations = { wait = acquire, try = acquire, knock = acquire }

-- 1 if someone knocked.
function operations.release(key, token)
  local value, queue = read(key)
  if queue then
    remove(queue, token)
    admit(queue)
  elseif value and owns(value, token) then
    redis.call('DEL', key)
    if value:byte(-1) == 33 then return 1 end
  end
  return 0, queue
end

function operations.renew(key, token, leaseMs)
  local value, queue = read(key)
  if value then return owns(value, token) and redis.call('PEXPIRE', key, leaseMs) or 0 end
  local claim = holderIn(queue, token)
  if claim then extend(queue, token, claim, leaseMs) end
  return claim and 1 or 0, queue
end

function operations.downgrade(key, token)
  local value, queue = read(key)
  if value then queue = toQueue(key, value) end
  local claim = holderIn(queue, token)
  if not claim then return 0, queue end
  claim.permits, queue.permits = 0, 0
  put(queue, token, claim)
  admit(queue)
  return 1, queue
end

-- A release for someone else, who is told of it.
function operations.evict(key, token)
  local value, queue = read(key)
  local claim = value and owns(value, token) and select(2, parse(value)) or holderIn(queue, token)
  if queue then saveQueue(queue) end
  if not claim then return 0 end
  tell(claim, token)
  return 1, select(2, operations.release(key, token))
end

-- Gives a holder's place to another token. The fence, or 0 if neither token holds.
function operations.transfer(key, subject, detail)
  local token, leaseMs, from = subject:match('%S+'), detail:match('(%d+) (%S+)')
  local value, queue = read(key)
  if value and (owns(value, from) or owns(value, token)) then
    local _, claim = parse(value)
    redis.call('DEL', key)
    redis.call('SET', key, string.format('1 %s %s %d %s', subject, claim.fence, claim.since, who), 'PX', leaseMs)
    return tonumber(claim.fence)
  end
  local claim = holderIn(queue, from) or holderIn(queue, token)
  if not claim then return 0, queue end
  redis.call('HDEL', key, from)
  claim.who = who
  extend(queue, token, claim, leaseMs)
  return tonumber(claim.fence), queue
end

-- JSON: the number of waiters, then each holder.
function operations.inspect(key)
  local value, queue = read(key)
  local found = { queue and queue.waiters or 0 }
  local function add(token, claim)
    claim.token = token
    if claim.since then found[#found + 1] = claim end
  end
  if value then add(parse(value)) end
  if queue then eachClaim(queue, add) end
  return cjson.encode(found), queue
end

function operations.readJob(key)
  return redis.call('GET', key) or ''
end

function operations.writeJob(key, token, detail, _, recordKey)
  local value, queue = read(key)
  if not (value and owns(value, token) or holderIn(queue, token)) then return 0, queue end
  local retainMs, record = detail:match('(%d+) (.+)')
  -- With this first, a full Redis takes the record too. A run that is not recorded would be run again.
  redis.call('DEL', recordKey)
  redis.call('SET', recordKey, record, 'PX', retainMs)
  return 1, queue
end

local replies, keyAt = {}, 2
for name, subject, detail in ARGV[3]:gmatch('([^|]*)|([^|]*)|([^\\n]*)\\n') do
  local reply, queue = operations[name](KEYS[keyAt], subject, detail, name, KEYS[keyAt + 1])
  if queue then saveQueue(queue) end
  replies[#replies + 1] = reply
  keyAt = keyAt + (name == 'writeJob' and 2 or 1)
end
-- The counter carries fences over a step back of the clock. After a day without locks the clock alone will do.
-- A full Redis refuses this only if nothing was written, and then no fence was given out.
if stamp then redis.pcall('SET', KEYS[1], string.format('%d', lastFence), 'PX', 86400000) end
return replies
`);

/** One step of a scan for locks. KEYS[1] only chooses the server. ARGV: the cursor and the pattern. */
export const SCAN_SCRIPT = new Script("return redis.call('SCAN', ARGV[1], 'MATCH', ARGV[2], 'COUNT', 1000)");
