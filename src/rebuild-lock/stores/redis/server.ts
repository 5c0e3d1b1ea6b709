import { hostname } from 'node:os';
import type { Clock } from '../../../base/clock.js';
import { StoreUnavailableError } from '../../../base/errors.js';
import { newToken } from '../../../base/lease/token.js';
import { Batcher } from '../../../redis/batcher.js';
import type { RedisSource } from '../../../redis/client.js';
import { RedisLink } from '../../../redis/link.js';
import { Replicas } from '../../../redis/replicas.js';
import type { Argument } from '../../../redis/script.js';
import type { Claim, JobRecord, StoredHolder, StoredLock } from '../../store.js';
import { parsePermits, storedPermits } from '../encoding.js';
import { fenceKey, jobKey, lockKey } from './keys.js';
import { LOCK_SCRIPT } from './script.js';

/** The part of a claim that Redis sees. */
export type RedisClaim = Pick<Claim, 'key' | 'token' | 'permits' | 'leaseMs' | 'askedAt'>;

type AcquireStyle = 'wait' | 'try' | 'knock';

interface Operation {
  name: AcquireStyle | 'release' | 'renew' | 'downgrade' | 'evict' | 'transfer' | 'inspect' | 'readJob' | 'writeJob';
  key: string;
  subject: string;
  detail: Argument;
}

export interface RedisLock extends StoredLock {
  holders: (StoredHolder & { token: string })[];
}

export interface ServerSettings {
  clock: Clock;
  timeoutMs: number;
  replicas: number;
  /** The connection is back. The server may have restarted, or be another. */
  onReconnect(): void;
}

export const DEFAULT_TIMEOUT_MS = 1000;

const subjectOf = ({ token, permits, askedAt }: RedisClaim): string =>
  `${token} ${storedPermits(permits)} ${Math.floor(askedAt)}`;

/** The lock script's operations on one Redis, batched. Raw replies stop here. */
export class LockServer {
  readonly link: RedisLink;
  /** Where this process hears that a lock was handed to it. */
  readonly inbox: string;
  readonly #header: Argument[];
  readonly #batcher: Batcher<Operation, number | string>;
  readonly #replicas: Replicas | undefined;
  /** Claims with a request that was given up on, and whether they have been released since. */
  readonly #unsure = new WeakMap<RedisClaim, boolean>();

  constructor(source: RedisSource, { clock, timeoutMs, replicas, onReconnect }: ServerSettings) {
    this.link = new RedisLink(source, { clock, timeoutMs, onReconnect });
    const id = newToken();
    const channels = `${this.link.channel('herdgate:lock')}:`;
    this.inbox = channels + id;
    this.#header = [`${id} ${process.pid} ${hostname()}`, channels];
    this.#replicas = replicas > 0 ? new Replicas(this.link, replicas, timeoutMs / 2) : undefined;
    this.#batcher = new Batcher(this.link, {
      // Small enough for Redis to run one batch while Node builds the next.
      maxRequests: 32,
      keyOf: ({ key }) => lockKey(key),
      send: (operations) => this.#send(operations),
    });
  }

  /** `read` is given the fence, or minus the milliseconds after which a claim ahead can have expired. */
  acquire<T>(claim: RedisClaim, style: AcquireStyle, read: (reply: number) => T): Promise<T> {
    return this.#confirmed(style, claim.key, subjectOf(claim), claim.leaseMs).then(
      (reply) => {
        if (Number(reply) !== 0) return read(Number(reply));
        throw new StoreUnavailableError('Redis has reached maxmemory (OOM), so it takes no new lock', {
          cause: new Error('OOM'),
        });
      },
      (error) => {
        // The request can still arrive, long after the release has been given up on too.
        if (!this.#unsure.has(claim)) this.#unsure.set(claim, false);
        this.link.undoAfter(error, async () => this.#unsure.get(claim) && this.release(claim));
        throw error;
      },
    );
  }

  /** Resolves to whether someone knocked while the claim held. */
  release(claim: RedisClaim): Promise<boolean> {
    if (this.#unsure.has(claim)) this.#unsure.set(claim, true);
    return this.#run('release', claim.key, claim.token).then(isYes);
  }

  renew({ key, token, leaseMs }: RedisClaim): Promise<boolean> {
    return this.#confirmed('renew', key, token, leaseMs).then(isYes);
  }

  downgrade({ key, token }: RedisClaim): Promise<boolean> {
    return this.#run('downgrade', key, token).then(isYes);
  }

  /** Resolves to the fence, or to 0 if neither token holds. */
  transfer(from: string, to: RedisClaim): Promise<number> {
    return this.#confirmed('transfer', to.key, subjectOf(to), `${to.leaseMs} ${from}`).then(Number);
  }

  /** Removes these holders and tells them. By token, so that a command which is sent twice spares their successor. */
  async evict(key: string, holders: RedisLock['holders']): Promise<void> {
    await Promise.all(holders.map(({ token }) => this.#run('evict', key, token)));
  }

  async inspect(key: string): Promise<RedisLock> {
    type Found = [number, ...{ token: string; who: string; since: number; permits: number }[]];
    const [waiters, ...claims]: Found = JSON.parse(String(await this.#run('inspect', key)));
    const holders = claims.map(({ token, who, since, permits }) => {
      const [, pid, ...host] = who.split(' ');
      return { token, host: host.join(' '), pid: Number(pid), since, permits: parsePermits(permits) };
    });
    return { holders, waiters };
  }

  async readJob(key: string): Promise<JobRecord | undefined> {
    const json = String(await this.#run('readJob', key));
    if (json === '') return undefined;
    const { attempts, done }: JobRecord = JSON.parse(json);
    return { attempts, done };
  }

  writeJob({ key, token }: RedisClaim, record: JobRecord, retainMs: number): Promise<boolean> {
    const detail = `${retainMs} ${JSON.stringify({ version: 1, ...record })}`;
    return this.#confirmed('writeJob', key, token, detail).then(isYes);
  }

  #run(name: Operation['name'], key: string, subject = '', detail: Argument = ''): Promise<number | string> {
    return this.#batcher.add({ name, key, subject, detail });
  }

  /** For a write that must survive a failover. */
  #confirmed(name: Operation['name'], key: string, subject: string, detail: Argument): Promise<number | string> {
    const writing = this.#run(name, key, subject, detail);
    const replicas = this.#replicas;
    if (replicas === undefined) return writing;
    return writing.then((reply) => (Number(reply) <= 0 ? reply : replicas.confirm(lockKey(key)).then(() => reply)));
  }

  #send(operations: Operation[]): Promise<(number | string)[]> {
    const first = (operations[0] as Operation).key;
    const keys = [fenceKey(first, this.link.isSharded)];
    // One argument for all: the client spends more on each argument than Lua does on taking them apart.
    let lines = '';
    for (const { name, key, subject, detail } of operations) {
      if (name !== 'readJob') keys.push(lockKey(key));
      if (name === 'readJob' || name === 'writeJob') keys.push(jobKey(key));
      lines += `${name}|${subject}|${detail}\n`;
    }
    return this.link.run(LOCK_SCRIPT, keys, [...this.#header, lines]);
  }
}

/** A client with `stringNumbers` gives numbers as text. */
const isYes = (reply: number | string): boolean => Number(reply) === 1;
