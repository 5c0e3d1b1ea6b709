import type { RedisSource } from '../../rebuild-lock/redis-link/client.js';
import type { CacheStats } from '../events.js';
import { Claims } from './claims.js';
import { Connection, type Host } from './connection.js';
import { Reader, type Reading, type Wanted } from './reader.js';
import { Writer } from './writer.js';

/** The shared tier. */
export class RedisStore {
  readonly connection: Connection;
  readonly reader: Reader;
  readonly claims: Claims;
  readonly writer: Writer;

  constructor(redis: RedisSource, host: Host) {
    this.connection = new Connection(redis, host);
    this.reader = new Reader(this.connection, () => this.isTrusted);
    this.claims = new Claims(this.connection, host.config.leaseMs);
    this.writer = new Writer(this.connection);
  }

  /** False while Redis has yet to be told of a write, and so may hold a value that it overruled. */
  get isTrusted(): boolean {
    return this.writer.unconfirmed === 0;
  }

  get state(): CacheStats['redis'] {
    return {
      commands: this.connection.link.isDown ? 'down' : 'up',
      subscriber: this.connection.subscriberState,
      unconfirmedWrites: this.writer.unconfirmed,
    };
  }

  /** `undefined`, at once or in the end, means that the caller has to do without Redis. */
  read({ id, key, known, tags }: Wanted): Promise<Reading | undefined> | undefined {
    if (!this.isTrusted) return undefined;
    return new Promise((onReading) => this.reader.post({ id, key, known, tags, onReading }));
  }

  async ready(): Promise<void> {
    const subscriber = this.connection.listen();
    await this.connection.stamps.read([]);
    await subscriber.settled();
  }

  async close(): Promise<void> {
    await this.writer.close();
    this.connection.close();
  }
}
