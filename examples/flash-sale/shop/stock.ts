// The stock and its reservations, in Redis. Each change is one script that also adds its event to the stream, so a
// process can die at any moment without a unit leaving the stock unrecorded.
import type { Redis } from 'ioredis';

export interface Order {
  /** Chosen by the customer, who sends it again with every retry. */
  id: string;
  quantity: number;
}

/** The hashes `units` and `fences` by segment, the hash `orders` by id, the deadlines of `unpaid`, and `events`. */
const NAMES = ['units', 'fences', 'orders', 'unpaid', 'events'];

const PRELUDE = `
local units, fences, orders, unpaid, events = unpack(KEYS)
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

local function announce(id, status)
  local order = cjson.decode(redis.call('HGET', orders, id))
  redis.call('XADD', events, '*', 'id', id, 'quantity', order.quantity, 'status', status)
  return order
end

local function isLatest(segment, fence)
  return redis.call('HGET', fences, segment) == fence
end
`;

const SCRIPTS = {
  // From this read on, the writes of every earlier holder are refused.
  read: `
    local segment, fence = unpack(ARGV)
    if tonumber(fence) > tonumber(redis.call('HGET', fences, segment) or 0) then
      redis.call('HSET', fences, segment, fence)
    end
    return redis.call('HGET', units, segment)`,

  move: `
    local from, fence, to, count = unpack(ARGV)
    if not isLatest(from, fence) then return 0 end
    redis.call('HINCRBY', units, from, -count)
    redis.call('HINCRBY', units, to, count)
    return 1`,

  reserve: `
    local segment, fence, id, quantity, payMs = unpack(ARGV)
    if not isLatest(segment, fence) then return 0 end
    if redis.call('HSETNX', orders, id, cjson.encode({ segment = segment, quantity = quantity })) == 0 then return 1 end
    redis.call('HINCRBY', units, segment, -quantity)
    redis.call('ZADD', unpaid, now + payMs, id)
    announce(id, 'reserved')
    return 1`,

  // Paying and expiring both start by taking the order out of `unpaid`, so only one of them happens.
  pay: `
    if redis.call('ZREM', unpaid, ARGV[1]) == 0 then return 0 end
    announce(ARGV[1], 'paid')
    return 1`,

  // Adding units needs no lock: a holder that read fewer still has enough.
  expire: `
    for _, id in ipairs(redis.call('ZRANGEBYSCORE', unpaid, 0, now, 'LIMIT', 0, 100)) do
      redis.call('ZREM', unpaid, id)
      local order = announce(id, 'expired')
      redis.call('HINCRBY', units, order.segment, order.quantity)
    end
    return 1`,
};

/** What a lock's holder sends with each write: the segment, and the fence of its lock. */
export type Held = [segment: number, fence: bigint];

export class Stock {
  readonly redis: Redis;
  readonly name: string;

  constructor(redis: Redis, name: string) {
    this.redis = redis;
    this.name = name;
  }

  key(part: string): string {
    return `{${this.name}}:${part}`;
  }

  async fill(units: number[]): Promise<void> {
    await this.redis.hset(this.key('units'), { ...units });
  }

  async remove(): Promise<void> {
    await this.redis.del(NAMES.map((part) => this.key(part)));
  }

  /** The units in each segment, all at one moment. */
  async levels(): Promise<number[]> {
    return Object.values(await this.redis.hgetall(this.key('units'))).map(Number);
  }

  async has(id: string): Promise<boolean> {
    return (await this.redis.hexists(this.key('orders'), id)) === 1;
  }

  read(held: Held): Promise<number> {
    return this.#run('read', ...held);
  }

  /** False if a later holder has read the segment, as also in `reserve`. */
  async move(from: Held, to: number, count: number): Promise<boolean> {
    return (await this.#run('move', ...from, to, count)) === 1;
  }

  /** It trusts the holder to have seen enough units. An order that is there already changes nothing. */
  async reserve(held: Held, { id, quantity }: Order, payMs: number): Promise<boolean> {
    return (await this.#run('reserve', ...held, id, quantity, payMs)) === 1;
  }

  /** False if the reservation has gone back, or was paid before. */
  async pay(id: string): Promise<boolean> {
    return (await this.#run('pay', id)) === 1;
  }

  async returnUnpaid(): Promise<void> {
    await this.#run('expire');
  }

  async #run(script: keyof typeof SCRIPTS, ...args: (string | number | bigint)[]): Promise<number> {
    const keys = NAMES.map((part) => this.key(part));
    return Number(await this.redis.eval(PRELUDE + SCRIPTS[script], keys.length, ...keys, ...args.map(String)));
  }
}
