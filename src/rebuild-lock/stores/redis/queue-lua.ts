/**
 * The queue of a lock that has more than one claim, as Lua functions. It is one hash, so that it expires or is evicted
 * whole. Each token names a claim, in JSON; the waiters form a linked list, so no step but a sweep grows with the queue.
 * `permits` is 0 for a reader. Needs `now` (ms) and `channels` in scope.
 */
export const QUEUE_LUA = `
local HEAD = ':queue'

local function get(queue, token)
  local json = redis.call('HGET', queue.key, token)
  return json and cjson.decode(json)
end

local function put(queue, token, claim)
  redis.call('HSET', queue.key, token, cjson.encode(claim))
end

local function point(queue, token, side, target)
  local claim = get(queue, token)
  claim[side] = target
  put(queue, token, claim)
end

local function enqueue(queue, token, claim)
  claim.before = queue.last
  if queue.last then point(queue, queue.last, 'after', token) else queue.first = token end
  queue.last = token
  queue.waiters = queue.waiters + 1
end

local function dequeue(queue, claim)
  if claim.before then point(queue, claim.before, 'after', claim.after) else queue.first = claim.after end
  if claim.after then point(queue, claim.after, 'before', claim.before) else queue.last = claim.before end
  claim.before, claim.after = nil, nil
  queue.waiters = queue.waiters - 1
end

local function hasRoom(queue, permits)
  return queue.holders == 0 or (permits == queue.permits and (permits == 0 or queue.holders < permits))
end

local function seat(queue, claim, since)
  claim.since = since
  queue.holders, queue.permits = queue.holders + 1, claim.permits
end

local function extend(queue, token, claim, leaseMs)
  claim.expiresAt = now + leaseMs
  queue.sweepAt = math.min(queue.sweepAt or claim.expiresAt, claim.expiresAt)
  queue.expiresAt = math.max(queue.expiresAt, claim.expiresAt)
  put(queue, token, claim)
end

local function remove(queue, token)
  local claim = get(queue, token)
  if not claim then return end
  if claim.since then queue.holders = queue.holders - 1 else dequeue(queue, claim) end
  redis.call('HDEL', queue.key, token)
end

local function tell(claim, message)
  redis.pcall('PUBLISH', channels .. claim.who:match('^%S+'), message)
end

-- Hands the lock to the waiters whose turn it is. Without the right to publish, they find out by asking.
local function admit(queue)
  while queue.first and (queue.holders == 0 or queue.permits ~= 1) do
    local token = queue.first
    local claim = get(queue, token)
    if not hasRoom(queue, claim.permits) then return end
    dequeue(queue, claim)
    seat(queue, claim, now)
    put(queue, token, claim)
    tell(claim, token .. ' ' .. claim.fence .. ' ' .. claim.askedAt)
  end
end

local function eachClaim(queue, visit)
  local fields = redis.call('HGETALL', queue.key)
  for at = 1, #fields, 2 do
    if fields[at] ~= HEAD then visit(fields[at], cjson.decode(fields[at + 1])) end
  end
end

-- A full Redis refuses a script's first write if that could take memory, and no write after it. This one removes nothing.
local function allowWrites(key)
  redis.call('HDEL', key, '')
end

local function newQueue(key)
  return { version = 1, key = key, holders = 0, waiters = 0, expiresAt = 0 }
end

-- No claim expires before sweepAt, so most loads look at none.
local function loadQueue(key)
  local queue = get({ key = key }, HEAD)
  if not queue then return false end
  queue.key = key
  allowWrites(key)
  if now < queue.sweepAt then return queue end
  queue.sweepAt = nil
  eachClaim(queue, function(token, claim)
    if claim.expiresAt <= now then remove(queue, token)
    else queue.sweepAt = math.min(queue.sweepAt or claim.expiresAt, claim.expiresAt) end
  end)
  admit(queue)
  return queue
end

local function saveQueue(queue)
  local key = queue.key
  if queue.holders == 0 then return redis.call('DEL', key) end
  queue.key = nil
  redis.call('HSET', key, HEAD, cjson.encode(queue))
  redis.call('PEXPIREAT', key, string.format('%d', queue.expiresAt))
end
`;
