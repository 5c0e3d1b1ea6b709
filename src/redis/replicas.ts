import { StoreUnavailableError } from '../base/errors.js';
import type { RedisLink } from './link.js';

/** Waits until replicas have what was written over a link. */
export class Replicas {
  readonly #link: RedisLink;
  readonly #wanted: number;
  readonly #waitMs: number;
  /** By server: the `WAIT` that is about to be sent. The writes of one batch share it. */
  readonly #upcoming = new Map<string, Promise<unknown>>();

  constructor(link: RedisLink, wanted: number, waitMs: number) {
    this.#link = link;
    this.#wanted = wanted;
    this.#waitMs = Math.ceil(waitMs);
  }

  /** Call it when a write to `key` has just been answered. Rejects unless enough replicas have it in time. */
  async confirm(key: string): Promise<void> {
    const link = this.#link;
    if (link.topology === 'proxy') {
      throw new StoreUnavailableError('The proxy before Redis cannot wait for replicas. Leave out the option replicas');
    }
    // WAIT speaks for the connection that it is sent on. After a reconnect, that may be to a master without the write.
    const server = link.serverOf(key);
    const connection = link.connectionTo(server);
    const count = connection === undefined ? 0 : Number(await this.#count(server, key));
    if (link.connectionTo(server) !== connection) {
      throw new StoreUnavailableError('Redis reconnected before its replicas confirmed');
    }
    if (count < this.#wanted) {
      throw new StoreUnavailableError(`${count} of ${this.#wanted} replicas confirmed in ${this.#waitMs} ms`);
    }
  }

  #count(server: string, key: string): Promise<unknown> {
    const { driver } = this.#link;
    const wait = { name: 'wait', head: [String(this.#wanted), String(this.#waitMs)], keys: [], args: [] };
    const count =
      this.#upcoming.get(server) ??
      new Promise(setImmediate).then(() => {
        this.#upcoming.delete(server);
        return this.#link.send(key, [], () => driver.nodes?.sendTo(server, wait) ?? driver.send(wait));
      });
    this.#upcoming.set(server, count);
    return count;
  }
}
