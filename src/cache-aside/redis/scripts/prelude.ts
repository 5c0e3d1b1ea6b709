// Each script takes a batch: a few shared arguments, then a fixed number of keys and arguments per request.
// A claim record is `owner|until|failures|errors|holdUntil|waiters`. With an owner, `until` ends its lease; without
// one it ends the back-off. The record outlives the lease, so that an owner who was only slow can still commit.

export const CLOCK = `
local time = redis.call('TIME')
local micros = time[1] .. string.format('%06d', time[2])
local now = time[1] * 1000 + math.floor(time[2] / 1000)
`;

/** Short enough for V8 to compare inline. The time makes a repeated request come out differently. */
export const RANDOM_STAMP = `
local function randomStamp(token)
  return string.sub(redis.sha1hex(token .. micros), 1, 10)
end
`;

export const CLAIMS = `${CLOCK}
local function parse(record)
  local owner, ends, failures, errors, hold, waiters = string.match(record or '', '^(.-)|(%d+)|(%d+)|(%d+)|(%d+)|(%d)$')
  if not owner then return '', 0, 0, 0, 0, false end
  return owner, tonumber(ends), tonumber(failures), tonumber(errors), tonumber(hold), waiters == '1'
end
local function save(key, lifeMs, owner, ends, failures, errors, hold, waiters)
  local record = string.format('%s|%d|%d|%d|%d|%d', owner, ends, failures, errors, hold, waiters and 1 or 0)
  redis.call('SET', key, record, 'PX', string.format('%d', math.max(lifeMs, hold - now)))
end
-- Removes the owner and the back-off, and keeps a hold. Returns whether there is one.
local function reset(key, hold)
  redis.call('DEL', key)
  if hold > now then save(key, 0, '', 0, 0, 0, hold, false) end
  return hold > now
end
local function holdOf(key)
  return (select(5, parse(redis.call('MGET', key)[1])))
end
`;
