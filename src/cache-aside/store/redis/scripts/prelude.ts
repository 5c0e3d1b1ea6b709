// Each script takes a batch: a few shared arguments, then a fixed number of keys and arguments per request.
// A claim record is `owner|until|failures|errors|holdUntil|waiters`. With an owner, `until` ends its lease; without
// one it ends the back-off. The record outlives the lease, so that an owner who was only slow can still commit.
// After the owner comes `;owner=until` for each load that a write overruled and that still runs.

/** Begins the token of an owner who takes itself off that list. Those of version 0.1 do not, and are never put on it. */
export const TIDY_OWNER = '+';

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
  local owner, overruled, ends, failures, errors, hold, waiters =
    string.match(record or '', '^([^;|]*)([^|]*)|(%d+)|(%d+)|(%d+)|(%d+)|(%d)$')
  local claim = { owner = owner or '', ends = tonumber(ends or 0), failures = tonumber(failures or 0),
    errors = tonumber(errors or 0), hold = tonumber(hold or 0), waiters = waiters == '1', overruled = {} }
  for other, till in string.gmatch(overruled or '', ';([^=]*)=(%d+)') do
    if tonumber(till) > now then claim.overruled[other] = tonumber(till) end
  end
  return claim
end
-- A record that has no reason to live is not written.
local function save(key, lifeMs, claim)
  local owners = claim.owner
  lifeMs = math.max(lifeMs, claim.hold - now)
  for other, till in pairs(claim.overruled) do
    owners, lifeMs = string.format('%s;%s=%d', owners, other, till), math.max(lifeMs, till - now)
  end
  if lifeMs <= 0 then return end
  local record = string.format('%s|%d|%d|%d|%d|%d', owners, claim.ends, claim.failures, claim.errors, claim.hold,
    claim.waiters and 1 or 0)
  redis.call('SET', key, record, 'PX', string.format('%d', lifeMs))
end
-- Removes the owner and the back-off. Deleting comes first: a full Redis lets a script write once it has begun to.
local function reset(key, claim)
  redis.call('DEL', key)
  save(key, 0, { owner = '', ends = 0, failures = 0, errors = 0, hold = claim.hold, overruled = claim.overruled })
end
-- Takes an overruled load off the list. After a lost reply its owner knows only its token.
local function forget(key, claim, mine)
  for other in pairs(claim.overruled) do
    if other == mine or string.match(other, '^[^@]+') == mine then
      local lifeMs = (claim.owner ~= '' or claim.errors > 0) and redis.call('PTTL', key) or 0
      claim.overruled[other] = nil
      redis.call('DEL', key)
      save(key, lifeMs, claim)
      return true
    end
  end
end
`;
