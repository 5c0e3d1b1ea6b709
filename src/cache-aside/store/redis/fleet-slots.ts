import type { Clock } from '../../../base/clock.js';
import { ignore } from '../../../base/errors.js';
import { newToken } from '../../../base/lease/token.js';
import { Script } from '../../../redis/script.js';
import type { FleetShare } from '../store.js';
import type { Connection } from './connection.js';
import { CLOCK } from './scripts/prelude.js';

/** The id whose wake-up message means that the slots have changed. No key has it. */
export const SLOTS_ID = '';
const SLOTS = '}:s';
const POLL_MS = 100;
/** How long a process with slots keeps its place at the front, when they do not divide evenly. */
const TURN_MS = 200;

/**
 * The key holds `token|held|wanted|until|turnEnds;` for each process, in the order of their turns. The cap is dealt
 * out evenly among those who want slots. A process gets its share as far as the others have let go of it.
 */
const SYNC = new Script(`${CLOCK}
local token, channel = ARGV[1], ARGV[2]
local cap, kept, wanted, leaseMs = tonumber(ARGV[3]), tonumber(ARGV[4]), tonumber(ARGV[5]), tonumber(ARGV[6])
local members, me, free = {}, nil, cap
for name, held, wish, ends, turnEnds in string.gmatch(redis.call('GET', KEYS[1]) or '', '(.-)|(%d+)|(%d+)|(%d+)|(%d+);') do
  local member = { name = name, held = held + 0, wanted = wish + 0, ends = ends + 0, turnEnds = turnEnds + 0, share = 0 }
  if name == token then
    me = member
    if me.held > 0 and me.turnEnds <= now then me.turnEnds = 0 else members[#members + 1] = me end
  elseif member.ends > now then
    members[#members + 1] = member
    free = free - member.held
  end
end
me = me or { name = token, held = 0, wanted = 0, turnEnds = 0, share = 0 }
local wantedBefore, heldBefore = me.wanted, me.held
if me.turnEnds == 0 then members[#members + 1] = me end
if me.turnEnds == 0 or me.held == 0 then me.turnEnds = now + ${TURN_MS} end
me.wanted, me.ends = wanted, now + leaseMs

local left, hungry = cap, #members
while left > 0 and hungry > 0 do
  local portion = math.max(1, math.floor(left / hungry))
  hungry = 0
  for _, member in ipairs(members) do
    local given = math.min(portion, left, member.wanted - member.share)
    member.share, left = member.share + given, left - given
    if member.share < member.wanted then hungry = hungry + 1 end
  end
end
me.held = math.max(kept, math.min(me.share, free))

local records, lastEnd, othersWait, othersMustMove = {}, 0, 0, false
for _, m in ipairs(members) do
  if m.held + m.wanted > 0 then
    records[#records + 1] = string.format('%s|%d|%d|%d|%d;', m.name, m.held, m.wanted, m.ends, m.turnEnds)
    lastEnd = math.max(lastEnd, m.ends)
  end
  if m ~= me and m.held < m.wanted then othersWait = 1 end
  if m ~= me and m.held ~= m.share then othersMustMove = true end
end
if #records == 0 then redis.call('DEL', KEYS[1])
else redis.call('SET', KEYS[1], table.concat(records), 'PX', string.format('%d', lastEnd - now)) end
if othersMustMove and (me.held < heldBefore or wanted > wantedBefore) then
  redis.pcall('PUBLISH', channel, 'w' .. KEYS[1])
end
return { me.held, me.share, othersWait }
`);

/** This process's slots under `maxFleetLoads`. It asks Redis when its needs change, and not for each load. */
export class FleetSlots implements FleetShare {
  onGrowth = ignore;
  readonly #connection: Connection;
  readonly #clock: Clock;
  readonly #cap: number;
  readonly #leaseMs: number;
  readonly #token = newToken();
  /** What Redis has on record for this process. */
  #held = 0;
  #asked = 0;
  /** How many of those it may fill with new loads, and until when. */
  #usable = 0;
  #usableUntil = 0;
  #running = 0;
  #wanted = 0;
  #othersWait = false;
  #state: 'idle' | 'asking' | 'asking again' | 'failed' | 'closed' = 'idle';
  #isAlone = false;
  #timer: NodeJS.Timeout | undefined;

  constructor(connection: Connection, clock: Clock, cap: number, leaseMs: number) {
    this.#connection = connection;
    this.#clock = clock;
    this.#cap = cap;
    this.#leaseMs = leaseMs;
  }

  /** Without Redis, the cap is this process's own. */
  get allowed(): number {
    return this.#isAlone ? this.#cap : this.#clock.now() < this.#usableUntil ? this.#usable : 0;
  }

  update(running: number, wanted: number): void {
    this.#running = running;
    this.#wanted = Math.min(wanted, this.#cap);
    const needsMore = this.#wanted > Math.max(this.#asked, this.#usable);
    // Slots that nobody else wants are kept until the next poll, for this process's next loads.
    if (this.#state === 'idle' && (needsMore || (this.#othersWait && this.#needed < this.#held))) this.sync();
  }

  /** Tells Redis what this process needs, and learns its share. */
  sync(): void {
    if (this.#state === 'asking') this.#state = 'asking again';
    if (this.#state !== 'idle' && this.#state !== 'failed') return;
    clearTimeout(this.#timer);
    if (this.#held + this.#wanted + this.#asked > 0) void this.#ask();
    else this.#state = 'idle';
  }

  async close(): Promise<void> {
    const hasRecord = this.#held + this.#asked > 0;
    this.#state = 'closed';
    clearTimeout(this.#timer);
    if (hasRecord) await this.#connection.unlessSlow(this.#send(0, 0)).catch(ignore);
  }

  get #needed(): number {
    return Math.max(this.#running, Math.min(this.#wanted, this.allowed));
  }

  async #ask(): Promise<void> {
    const sentAt = this.#clock.now();
    const kept = this.#isAlone ? this.#running : this.#needed;
    // Redis may give the rest to another process before its reply is here.
    this.#usable = Math.min(this.#usable, kept);
    this.#asked = this.#wanted;
    this.#state = 'asking';
    this.#connection.listen();
    const reply = await this.#send(kept, this.#asked).catch((error) => this.#connection.reporter.storeError(error));
    this.#onReply(reply ?? undefined, sentAt);
  }

  #onReply(reply: Reply | undefined, sentAt: number): void {
    if (this.#state === 'closed') return;
    const isOutdated = this.#state === 'asking again';
    const [held, share, othersWait] = reply ?? [0, 0, 0];
    this.#held = held;
    this.#usable = Math.min(held, share);
    this.#usableUntil = sentAt + this.#leaseMs;
    this.#othersWait = othersWait === 1;
    this.#isAlone = reply === undefined;
    this.#state = reply ? 'idle' : 'failed';
    this.#timer = setTimeout(() => this.sync(), Math.min(POLL_MS, this.#leaseMs / 3)).unref();
    this.onGrowth();
    if (reply && isOutdated && this.#state === 'idle') this.sync();
  }

  #send(kept: number, wanted: number): Promise<Reply> {
    const { link, layout, channel } = this.#connection;
    const args = [this.#token, channel, this.#cap, kept, wanted, Math.ceil(this.#leaseMs)];
    return link.run(SYNC, [layout.stem(SLOTS_ID) + SLOTS], args);
  }
}

type Reply = [held: number, share: number, othersWait: 0 | 1];
