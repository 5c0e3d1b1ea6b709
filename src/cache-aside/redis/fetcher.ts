import type { Redis } from 'ioredis';
import { isCluster } from '../../rebuild-lock/redis-link/client.js';
import { sendCommand } from '../../rebuild-lock/redis-link/command.js';
import type { RedisLink } from '../../rebuild-lock/redis-link/link.js';
import { READ } from './scripts/reads.js';

type Values = (string | null)[];

/** What is known of one server's clock. */
export interface ServerClock {
  /** The server's clock minus ours. It errs high, so that entries expire early and never late. */
  offset: number;
  readAt: number;
  /** A new connection may lead to another server. */
  socket: unknown;
}

/** How long a reading of a server's clock is used. */
const CLOCK_LIFE_MS = 1000;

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
      clock = { offset: Number.NaN, readAt: Number.NEGATIVE_INFINITY, socket: undefined };
      this.#clocks.set(server, clock);
    }
    return clock;
  }

  fetch(keys: string[], clock: ServerClock, now: number): Promise<Values> {
    const { client } = this.#link;
    // A script brings the time along. It also keeps a Cluster's `scaleReads` away from the replicas.
    const isPlain =
      now - clock.readAt < CLOCK_LIFE_MS &&
      (isCluster(client) ? client.options.scaleReads === 'master' : client.stream === clock.socket);
    const get = (some: string[]): Promise<Values> =>
      isPlain ? (sendCommand(client, 'mget', [], some, []) as Promise<Values>) : this.#getWithTime(some, clock);
    return this.#link.send(keys[0] as string, () =>
      // On Cluster a command takes the keys of one slot only.
      client.isCluster
        ? Promise.all(keys.map((key) => get([key]))).then((lists) => lists.map((list) => list[0] ?? null))
        : get(keys),
    );
  }

  async #getWithTime(keys: string[], clock: ServerClock): Promise<Values> {
    const { client } = this.#link;
    const writtenAt = performance.now();
    const [micros, values] = (await READ.run(client, keys, [])) as [string, Values];
    const [least, most] = [Number(micros) / 1000 - performance.now(), Number(micros) / 1000 - writtenAt];
    // A slow reply says little. If the last offset fits it, that one is the closer.
    if (!(clock.offset >= least && clock.offset <= most)) clock.offset = most;
    clock.readAt = writtenAt;
    clock.socket = (client as Redis).stream;
    return values;
  }
}
