import { type Clock, systemClock } from '../../../base/clock.js';
import { ignore } from '../../../base/errors.js';
import { backoffMs } from '../../../base/lease/sleeper.js';
import { applyOptions, milliseconds, wholeNumber } from '../../../base/options.js';
import { checkRedis, type RedisSource } from '../../../redis/client.js';
import { Subscriber } from '../../../redis/subscriber.js';
import type { Claim, Grant, JobRecord, ListedLock, LockStore, Refusal, StoredLock } from '../../store.js';
import { parseHandOver } from '../encoding.js';
import { heldAmong, scanLocks } from './list.js';
import { DEFAULT_TIMEOUT_MS, LockServer } from './server.js';
import { WatchedClaims } from './watched.js';

/** Options of `redisStore`. */
export interface RedisStoreOptions {
  /** How long Redis may make no progress before a request fails. Default 1 000. */
  timeoutMs?: number | undefined;
  /**
   * How many replicas must have a grant, renewal or job record before it counts. Default 0. `WAIT` holds up the
   * whole connection, so give such a store a client of its own.
   */
  replicas?: number | undefined;
}

class RedisStore implements LockStore {
  readonly name = 'Redis';
  readonly #server: LockServer;
  readonly #replicas: number;
  readonly #watched: WatchedClaims;
  /** Opened when a claim first has to wait, or has held for a moment. */
  #subscriber: Subscriber | undefined;
  #closed = false;

  constructor(source: RedisSource, clock: Clock, timeoutMs: number, replicas: number) {
    this.#watched = new WatchedClaims(clock);
    this.#server = new LockServer(source, { clock, timeoutMs, replicas, onReconnect: this.#watched.wakeAll });
    this.#replicas = replicas;
  }

  acquire(claim: Claim): Promise<Grant | Refusal> {
    return this.#server.acquire(claim, claim.waits ? 'wait' : 'try', (reply): Grant | Refusal => {
      if (reply > 0) return { granted: true, fence: BigInt(reply) };
      if (!claim.waits) return { granted: false };
      this.#watched.add(claim);
      return { granted: false, retryMs: this.#listen() ? -reply : Math.min(-reply, pollMs()) };
    });
  }

  renew(claim: Claim): Promise<boolean> {
    return this.#server.renew(claim);
  }

  release(claim: Claim): Promise<void> {
    this.#watched.delete(claim);
    return this.#server.release(claim).then(ignore);
  }

  downgrade(claim: Claim): Promise<boolean> {
    return this.#server.downgrade(claim);
  }

  watch(claim: Claim): void {
    this.#watched.add(claim);
    this.#listen();
  }

  async transfer(from: Claim, to: Claim): Promise<Grant | undefined> {
    const fence = await this.#server.transfer(from.token, to);
    return fence > 0 ? { granted: true, fence: BigInt(fence) } : undefined;
  }

  async list(prefix: string, limit: number): Promise<ListedLock[]> {
    return heldAmong(await scanLocks(this.#server.link, prefix, limit), (key) => this.inspect(key));
  }

  async forceRelease(key: string): Promise<boolean> {
    const { holders } = await this.#server.inspect(key);
    await this.#server.evict(key, holders);
    return holders.length > 0;
  }

  inspect(key: string): Promise<StoredLock> {
    return this.#server.inspect(key);
  }

  readJob(key: string): Promise<JobRecord | undefined> {
    return this.#server.readJob(key);
  }

  writeJob(claim: Claim, record: JobRecord, retainMs: number): Promise<boolean> {
    return this.#server.writeJob(claim, record, retainMs);
  }

  close(): void {
    this.#closed = true;
    this.#subscriber?.close();
    this.#server.link.close();
  }

  /** Starts to listen for hand-overs and evictions, and says whether they arrive. */
  #listen(): boolean {
    if (this.#closed) return false;
    // When the subscription starts or ends, a message may have been missed, and waiters stop or start polling.
    const { wakeAll } = this.#watched;
    this.#subscriber ??= new Subscriber(this.#server.link, this.#server.inbox, {
      onMessage: (message) => this.#onMessage(message),
      onLive: wakeAll,
      onLost: wakeAll,
    });
    return this.#subscriber.liveSince !== undefined;
  }

  /** A hand-over, or the bare token of a holder that was evicted. */
  #onMessage(message: string): void {
    const { token, grant, askedAt } = parseHandOver(message);
    const claim = this.#watched.addressee(token || message);
    // A hand-over does not prove that the replicas have the grant. Asking does.
    if (token && this.#replicas === 0) claim?.handOver(grant, askedAt);
    else claim?.wake();
  }
}

/** How often a waiter asks while it cannot hear hand-overs. */
const pollMs = (): number => backoffMs(0, 40, 40);

/**
 * Locks on one Redis: standalone, Sentinel or Cluster. Takes an ioredis or node-redis client, which stays yours, or a
 * URL. Waiters queue in Redis, and a release hands the lock to the next of them.
 */
export function redisStore(client: RedisSource, options?: RedisStoreOptions): LockStore {
  const { timeoutMs, replicas } = applyOptions({ timeoutMs: DEFAULT_TIMEOUT_MS, replicas: 0 }, options, {
    timeoutMs: milliseconds(10),
    replicas: wholeNumber(0, 100),
  });
  return new RedisStore(checkRedis(client, 'client'), systemClock, timeoutMs, replicas);
}
