import { ignore } from '../../../base/errors.js';
import { applyOptions, milliseconds, wholeNumber } from '../../../base/options.js';
import { backoffMs } from '../../lease/sleeper.js';
import { checkRedis, type RedisSource } from '../../redis-link/client.js';
import { Subscriber } from '../../redis-link/subscriber.js';
import type { Claim, Grant, JobRecord, LockStore, Refusal, StoredLock } from '../../store.js';
import { parseHandOver } from '../encoding.js';
import { DEFAULT_TIMEOUT_MS, LockServer } from './server.js';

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
  /** The claims that have had to wait, by token. */
  readonly #claims = new Map<string, Claim>();
  /** Counts the wake-ups that a claim would have missed if its first refusal was still on the way. */
  #strayWakeUps = 0;
  /** Opened when a claim first has to wait. */
  #subscriber: Subscriber | undefined;
  #closed = false;

  constructor(source: RedisSource, timeoutMs: number, replicas: number) {
    this.#server = new LockServer(source, timeoutMs, replicas);
    this.#replicas = replicas;
  }

  acquire(claim: Claim): Promise<Grant | Refusal> {
    const strayWakeUps = this.#strayWakeUps;
    return this.#server.acquire(claim, claim.waits ? 'wait' : 'try', (reply): Grant | Refusal => {
      if (reply > 0) return { granted: true, fence: BigInt(reply) };
      if (!claim.waits) return { granted: false };
      if (strayWakeUps !== this.#strayWakeUps && !this.#claims.has(claim.token)) claim.wake();
      this.#claims.set(claim.token, claim);
      return { granted: false, retryMs: this.#listen() ? -reply : Math.min(-reply, pollMs()) };
    });
  }

  renew(claim: Claim): Promise<boolean> {
    return this.#server.renew(claim);
  }

  release(claim: Claim): Promise<void> {
    if (this.#claims.size > 0) this.#claims.delete(claim.token);
    return this.#server.release(claim).then(ignore);
  }

  downgrade(claim: Claim): Promise<boolean> {
    return this.#server.downgrade(claim);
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

  /** Starts to listen for hand-overs, and says whether they arrive. */
  #listen(): boolean {
    if (this.#closed) return false;
    // Either change can have cost a message, and changes how long a waiter may sleep.
    const wakeAll = (): void => {
      this.#strayWakeUps++;
      for (const claim of this.#claims.values()) claim.wake();
    };
    this.#subscriber ??= new Subscriber(this.#server.link, this.#server.inbox, {
      onMessage: (message) => this.#onHandOver(message),
      onLive: wakeAll,
      onLost: wakeAll,
    });
    return this.#subscriber.liveSince !== undefined;
  }

  #onHandOver(message: string): void {
    const { token, grant, askedAt } = parseHandOver(message);
    const claim = this.#claims.get(token);
    if (!claim) this.#strayWakeUps++;
    // The message does not prove that the replicas have the grant. Asking does.
    else if (this.#replicas > 0) claim.wake();
    else claim.handOver(grant, askedAt);
  }
}

/** How often a waiter asks while it cannot hear hand-overs. */
const pollMs = (): number => backoffMs(0, 40, 40);

/**
 * Locks on one Redis: standalone, Sentinel or Cluster. Takes an ioredis client, which stays yours, or a URL.
 * Waiters queue in Redis, and a release hands the lock to the next of them.
 */
export function redisStore(client: RedisSource, options?: RedisStoreOptions): LockStore {
  const { timeoutMs, replicas } = applyOptions({ timeoutMs: DEFAULT_TIMEOUT_MS, replicas: 0 }, options, {
    timeoutMs: milliseconds(10),
    replicas: wholeNumber(0, 100),
  });
  return new RedisStore(checkRedis(client, 'client'), timeoutMs, replicas);
}
