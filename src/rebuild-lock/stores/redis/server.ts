import { hostname } from 'node:os';
import { newToken } from '../../lease/token.js';
import { Batcher } from '../../redis-link/batcher.js';
import type { RedisSource } from '../../redis-link/client.js';
import { RedisLink } from '../../redis-link/link.js';
import type { Argument } from '../../redis-link/script.js';
import type { Claim, JobRecord, StoredLock } from '../../store.js';
import { parsePermits, storedPermits } from '../encoding.js';
import { replicated } from './replicas.js';
import { LOCK_SCRIPT } from './script.js';

/** The part of a claim that Redis sees. */
export type RedisClaim = Pick<Claim, 'key' | 'token' | 'permits' | 'leaseMs' | 'askedAt'>;

type AcquireStyle = 'wait' | 'try' | 'knock';

interface Operation {
  name: AcquireStyle | 'release' | 'renew' | 'downgrade' | 'inspect' | 'readJob' | 'writeJob';
  key: string;
  subject: string;
  detail: Argument;
}

export const DEFAULT_TIMEOUT_MS = 1000;
/**
 * Locks are spread over 16 hash tags. With a slot for each lock, a Cluster could batch nothing, and would need
 * a fence counter for each lock. It is part of the stored format.
 */
const BUCKET_BITS = 4;
const TAGS = Array.from({ length: 2 ** BUCKET_BITS }, (_, bucket) => `{${bucket}}`);
const LOCK_PREFIXES = TAGS.map((tag) => `herdgate:lock:${tag}:`);

/** The top bits of the FNV-1a hash of the key's UTF-16 units, mixed once more so that the last unit counts. */
function bucketOf(key: string): number {
  let hash = 0x811c9dc5;
  for (let at = 0; at < key.length; at++) hash = Math.imul(hash ^ key.charCodeAt(at), 0x01000193);
  return Math.imul(hash, 0x9e3779b1) >>> (32 - BUCKET_BITS);
}

const lockKey = (key: string): string => LOCK_PREFIXES[bucketOf(key)] + key;
const jobKey = (key: string): string => `herdgate:job:${TAGS[bucketOf(key)]}:${key}`;

/** The lock script's operations on one Redis, batched. Raw replies stop here. */
export class LockServer {
  readonly link: RedisLink;
  /** Where this process hears that a lock was handed to it. */
  readonly inbox: string;
  readonly #header: Argument[];
  readonly #batcher: Batcher<Operation, number | string>;
  readonly #replicas: number;
  readonly #timeoutMs: number;
  /** Claims with a request that was given up on, and whether they have been released since. */
  readonly #unsure = new WeakMap<RedisClaim, boolean>();

  constructor(source: RedisSource, timeoutMs: number, replicas = 0) {
    this.link = new RedisLink(source, { timeoutMs });
    const id = newToken();
    const channels = `${this.link.channel('herdgate:lock')}:`;
    this.inbox = channels + id;
    this.#header = [`${id} ${process.pid} ${hostname()}`, channels];
    this.#replicas = replicas;
    this.#timeoutMs = timeoutMs;
    this.#batcher = new Batcher(this.link, {
      // Small enough for Redis to run one batch while Node builds the next.
      maxRequests: 32,
      keyOf: ({ key }) => lockKey(key),
      send: (operations) => this.#send(operations),
    });
  }

  /** `read` is given the fence, or minus the milliseconds after which a claim ahead can have expired. */
  acquire<T>(claim: RedisClaim, style: AcquireStyle, read: (reply: number) => T): Promise<T> {
    const subject = `${claim.token} ${storedPermits(claim.permits)} ${Math.floor(claim.askedAt)}`;
    return this.#confirmed(style, claim.key, subject, claim.leaseMs).then(
      (reply) => read(Number(reply)),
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

  async inspect(key: string): Promise<StoredLock> {
    type Found = [number, ...{ who: string; since: number; permits: number }[]];
    const [waiters, ...claims]: Found = JSON.parse(String(await this.#run('inspect', key)));
    const holders = claims.map(({ who, since, permits }) => {
      const [, pid, ...host] = who.split(' ');
      return { host: host.join(' '), pid: Number(pid), since, permits: parsePermits(permits) };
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
    const write = (): Promise<number | string> => this.#run(name, key, subject, detail);
    if (this.#replicas === 0) return write();
    return replicated(this.link, lockKey(key), this.#replicas, this.#timeoutMs / 2, write);
  }

  #send(operations: Operation[]): Promise<(number | string)[]> {
    const first = (operations[0] as Operation).key;
    const keys = [`herdgate:fence${this.link.client.isCluster ? `:${TAGS[bucketOf(first)]}` : ''}`];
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
