import { setTimeout as sleep } from 'node:timers/promises';
import { ignore, StoreUnavailableError, UsageError } from '../../../base/errors.js';
import { applyOptions, invalidOption, milliseconds } from '../../../base/options.js';
import { backoffMs } from '../../lease/sleeper.js';
import { newToken } from '../../lease/token.js';
import { checkRedis, type RedisSource } from '../../redis-link/client.js';
import type { Claim, Grant, JobRecord, LockStore, Refusal, StoredHolder, StoredLock } from '../../store.js';
import { DEFAULT_TIMEOUT_MS, LockServer, type RedisClaim } from '../redis/server.js';
import { majorityOf, vote } from './vote.js';

/** Options of `redlockStore`. */
export interface RedlockStoreOptions {
  /** How long a node may make no progress before it counts as down. Default 1 000. */
  timeoutMs?: number | undefined;
}

const FIRST_RETRY_MS = 4;
const MAX_RETRY_MS = 50;

const yesIn = (answers: boolean[]): number => answers.filter(Boolean).length;

/** The time that the votes took, and the clocks' drift, come off the lease in the watchdog, as on every store. */
class RedlockStore implements LockStore {
  readonly name = 'Redlock';
  readonly exclusiveOnly = true;
  readonly #nodes: LockServer[];
  readonly #majority: number;
  /** Each try has a token of its own, so that the late clean-up of a failed one cannot undo the next. */
  readonly #tries = new WeakMap<Claim, { won?: RedisClaim; refusals: number }>();
  /** By key: until when this process leaves a lock that it released to the others who asked for it. */
  readonly #pauses = new Map<string, Promise<void>>();

  constructor(sources: RedisSource[], timeoutMs: number) {
    this.#nodes = sources.map((source) => new LockServer(source, timeoutMs));
    this.#majority = majorityOf(sources.length);
  }

  async acquire(claim: Claim): Promise<Grant | Refusal> {
    const { key, leaseMs, askedAt, waits } = claim;
    const state = this.#tries.get(claim) ?? { refusals: 0 };
    this.#tries.set(claim, state);
    if (waits) await this.#pauses.get(key);
    const attempt = state.won ?? { key, leaseMs, askedAt, token: newToken(), permits: 1 };
    state.won = undefined;
    try {
      const answers = await this.#vote((node) => node.acquire(attempt, waits ? 'knock' : 'try', (reply) => reply > 0));
      if (yesIn(answers) >= this.#majority) state.won = attempt;
    } finally {
      if (!state.won) for (const node of this.#nodes) node.release(attempt).catch(ignore);
    }
    if (state.won) return { granted: true, fence: undefined };
    return { granted: false, retryMs: backoffMs(state.refusals++, FIRST_RETRY_MS, MAX_RETRY_MS) };
  }

  renew(claim: Claim): Promise<boolean> {
    return this.#confirm(claim, (node, won) => node.renew(won));
  }

  async release(claim: Claim): Promise<void> {
    const won = this.#tries.get(claim)?.won;
    if (!won) return;
    const released = vote(this.#nodes.map((node) => node.release(won)));
    // With no queue, a process that always has a next caller would keep the lock for ever.
    const pause = released
      .then((knocks) => (knocks.includes(true) ? sleep(MAX_RETRY_MS, undefined, { ref: false }) : undefined), ignore)
      .then(() => {
        if (this.#pauses.get(claim.key) === pause) this.#pauses.delete(claim.key);
      });
    this.#pauses.set(claim.key, pause);
    await released;
  }

  async inspect(key: string): Promise<StoredLock> {
    const holderIn = (locks: StoredLock[]): StoredHolder | undefined => {
      const all = locks.flatMap(({ holders }) => holders);
      return all.find((a) => all.filter((b) => a.host === b.host && a.pid === b.pid).length >= this.#majority);
    };
    const locks = await vote(
      this.#nodes.map((node) => node.inspect(key)),
      (answers) => holderIn(answers) !== undefined || answers.every(({ holders }) => holders.length === 0),
    );
    const holder = holderIn(locks);
    return { holders: holder ? [holder] : [], waiters: 0 };
  }

  /** Any majority has a node in common with the one that took the latest write. */
  async readJob(key: string): Promise<JobRecord | undefined> {
    const records = (await vote(this.#nodes.map((node) => node.readJob(key)))).filter((record) => record !== undefined);
    if (records.length === 0) return undefined;
    return { attempts: Math.max(...records.map(({ attempts }) => attempts)), done: records.some(({ done }) => done) };
  }

  writeJob(claim: Claim, record: JobRecord, retainMs: number): Promise<boolean> {
    return this.#confirm(claim, (node, won) => node.writeJob(won, record, retainMs));
  }

  close(): void {
    for (const node of this.#nodes) node.link.close();
  }

  #vote(ask: (node: LockServer) => Promise<boolean>): Promise<boolean[]> {
    return vote(this.#nodes.map(ask), (answers) => yesIn(answers) >= this.#majority || this.#isLost(answers));
  }

  #isLost(answers: boolean[]): boolean {
    return answers.length - yesIn(answers) > this.#nodes.length - this.#majority;
  }

  async #confirm(claim: Claim, ask: (node: LockServer, won: RedisClaim) => Promise<boolean>): Promise<boolean> {
    const won = this.#tries.get(claim)?.won;
    if (!won) return false;
    const answers = await this.#vote((node) => ask(node, won));
    if (yesIn(answers) >= this.#majority) return true;
    if (this.#isLost(answers)) return false;
    throw new StoreUnavailableError(`Only ${yesIn(answers)} of ${this.#nodes.length} Redlock nodes confirmed the lock`);
  }
}

/**
 * Locks on a majority of independent Redis masters, usually 3 or 5, given as ioredis clients or URLs. It has the
 * exclusive kinds only, with no order between processes and no fence.
 */
export function redlockStore(clients: readonly RedisSource[], options?: RedlockStoreOptions): LockStore {
  if (!Array.isArray(clients) || clients.length === 0) {
    throw invalidOption('clients', 'an array with an ioredis client or a URL for each node', clients);
  }
  const sources = clients.map((client, index) => checkRedis(client, `clients[${index}]`));
  if (new Set(sources).size < sources.length) {
    throw new UsageError('INVALID_OPTION', 'Redlock needs independent nodes, but one is given twice');
  }
  const { timeoutMs } = applyOptions({ timeoutMs: DEFAULT_TIMEOUT_MS }, options, { timeoutMs: milliseconds(10) });
  return new RedlockStore(sources, timeoutMs);
}
