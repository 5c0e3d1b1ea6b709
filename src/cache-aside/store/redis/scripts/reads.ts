import { Script } from '../../../../redis/script.js';
import { CLOCK, RANDOM_STAMP } from './prelude.js';

/**
 * Keys: stamps. Arguments: a random token; for each stamp, how long it must live, or 0 to only read it.
 * Returns the time and the stamps. A full or read-only Redis leaves a stamp missing. Both lists are joined by spaces,
 * since a client spends more on each argument and reply than it takes to split them.
 */
export const STAMPS = new Script(`${CLOCK}${RANDOM_STAMP}
local stamps, i, created = redis.call('MGET', unpack(KEYS)), 0, randomStamp(ARGV[1]) .. '.0|0|0'
for lifeMs in string.gmatch(ARGV[2], '%S+') do
  i = i + 1
  if lifeMs ~= '0' and not stamps[i] then
    stamps[i] = redis.pcall('SET', KEYS[i], created, 'PX', lifeMs).ok and created
  elseif lifeMs ~= '0' and redis.call('PTTL', KEYS[i]) < tonumber(lifeMs) then
    redis.pcall('PEXPIRE', KEYS[i], lifeMs)
  end
  stamps[i] = stamps[i] or ''
end
return { micros, table.concat(stamps, ' ') }
`);
