import type { RedisLink } from './link.js';
import { Script } from './script.js';

type Values = (string | null)[];

/** What is known of one server's clock. */
export interface ServerClock {
  /** The server's clock minus ours. It errs high, so that entries expire early and never late. */
  offset: number;
  readAt: number;
  /** A new connection may lead to another server. */
  connection: unknown;
}

/** How long a reading of a server's clock is used. */
const CLOCK_LIFE_MS = 1000;
const NONE: never[] = [];

/** Returns Redis's time in microseconds and the values of the keys. */
const READ = new Script(`
local time = redis.call('TIME')
return { time[1] .. string.format('%06d', time[2]), redis.call('MGET', unpack(KEYS)) }
`);

/** Gets the values of keys on one server, and keeps up with that server's clock. No host's wall clock plays a part. */
export class Fetcher {
  readonly #link: RedisLink;
  readonly #clocks = new Map<string, ServerClock>();

  constructor(link: RedisLink) {
    this.#link = link;
  }

  /** Its `offset` holds for the values of a `fetch`, once that has resolved. */
  clockOf(key: string): ServerClock {
    const server = this.#link.serverOf(key);
    let clock = this.#clocks.get(server);
    if (clock === undefined) {
      clock = { offset: Number.NaN, readAt: Number.NEGATIVE_INFINITY, connection: undefined };
      // One address before many servers hides which of them answers, so there each read brings its own time.
      if (server !== '' || !this.#link.isSharded) this.#clocks.set(server, clock);
    }
    return clock;
  }

  fetch(keys: string[], clock: ServerClock, now: number): Promise<Values> {
    const link = this.#link;
    const { driver } = link;
    // A script brings the time along. It also keeps a Cluster client away from the replicas.
    const isPlain =
      now - clock.readAt < CLOCK_LIFE_MS && driver.connection === clock.connection && !driver.nodes?.readsFromReplicas;
    const get = (some: string[]): Promise<Values> =>
      isPlain
        ? (driver.send({ name: 'mget', head: NONE, keys: some, args: NONE }) as Promise<Values>)
        : this.#getWithTime(some, clock);
    // Among shards a command takes the keys of one group only.
    const getAll = (): Promise<Values> =>
      link.isSharded
        ? Promise.all(keys.map((key) => get([key]))).then((lists) => lists.map((list) => list[0] ?? null))
        : get(keys);
    return isPlain ? link.send(keys[0] as string, NONE, getAll) : getAll();
  }

  async #getWithTime(keys: string[], clock: ServerClock): Promise<Values> {
    const link = this.#link;
    let sentAt = 0;
    const [micros, values] = await link.read<[string, Values]>(READ, keys, NONE, () => {
      sentAt = link.clock.now();
    });
    const [least, most] = [Number(micros) / 1000 - link.clock.now(), Number(micros) / 1000 - sentAt];
    // A slow reply says little. If the last offset fits it, that one is the closer.
    if (!(clock.offset >= least && clock.offset <= most)) clock.offset = most;
    clock.readAt = sentAt;
    clock.connection = link.driver.connection;
    return values;
  }
}
