import { setTimeout as sleep } from 'node:timers/promises';
import { type Clock, systemClock } from '../../../base/clock.js';
import { ignore, StoreUnavailableError, UsageError } from '../../../base/errors.js';
import { backoffMs } from '../../../base/lease/sleeper.js';
import { newToken } from '../../../base/lease/token.js';
import { applyOptions, invalidOption, milliseconds } from '../../../base/options.js';
import { checkRedis, type RedisSource } from '../../../redis/client.js';
import { withoutText } from '../../secrets.js';
import type { Claim, Grant, JobRecord, ListedLock, LockStore, Refusal, StoredLock } from '../../store.js';
import { heldAmong, scanLocks } from '../redis/list.js';
import { DEFAULT_TIMEOUT_MS, LockServer, type RedisClaim, type RedisLock } from '../redis/server.js';
import { WatchedClaims } from '../redis/watched.js';
import { majorityOf, vote } from './vote.js';

/** Options of `redlockStore`. */
export interface RedlockStoreOptions {
  /** How long a node may make no progress before it counts as down. Default 1 000. */
  timeoutMs?: number | undefined;
}

const FIRST_RETRY_MS = 4;
const MAX_RETRY_MS = 50;
const PUT_BACK_TRIES = 3;
const GRANT: Grant = { granted: true, fence: undefined };

const yesIn = (answers: boolean[]): number => answers.filter(Boolean).length;

/** The time that the votes took, and the clocks' drift, come off the lease in the watchdog, as on every store. */
class RedlockStore implements LockStore {
  readonly name = 'Redlock';
  readonly exclusiveOnly = true;
  readonly #nodes: LockServer[];
  readonly #majority: number;
  readonly #watched: WatchedClaims;
  /** Each try has a token of its own, so that the late clean-up of a failed one cannot undo the next. */
  readonly #tries = new WeakMap<Claim, { won?: RedisClaim; refusals: number; isEnding?: true }>();
  /** By key: until when this process leaves a lock that it released to the others who asked for it. */
  readonly #pauses = new Map<string, Promise<void>>();

  constructor(sources: RedisSource[], clock: Clock, timeoutMs: number) {
    this.#watched = new WatchedClaims(clock);
    const settings = { clock, timeoutMs, replicas: 0, onReconnect: this.#watched.wakeAll };
    this.#nodes = sources.map((source) => new LockServer(source, settings));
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
    if (state.won) return GRANT;
    return { granted: false, retryMs: backoffMs(state.refusals++, FIRST_RETRY_MS, MAX_RETRY_MS) };
  }

  /** Also puts the key back on a node that has restarted. Otherwise a rolling restart would take the majority away. */
  async renew(claim: Claim): Promise<boolean> {
    const state = this.#tries.get(claim);
    if (!state?.won) return false;
    const { won } = state;
    const renewals = this.#nodes.map((node) => node.renew(won));
    if (this.#isLost(await this.#vote((_, at) => renewals[at] as Promise<boolean>))) return false;
    const firstAnswers: boolean[] = [];
    return this.#confirm(claim, async (node, _, at) => {
      const isRenewed = await (renewals[at] as Promise<boolean>);
      firstAnswers.push(isRenewed);
      if (isRenewed) return true;
      // A waiter's try can have the node for a moment. A lock that was released, or that most nodes lack, stays gone.
      for (let tries = 0; tries < PUT_BACK_TRIES && !state.isEnding && !this.#isLost(firstAnswers); tries++) {
        if (await node.acquire(won, 'try', (reply) => reply > 0)) return true;
        await sleep(backoffMs(tries, FIRST_RETRY_MS, MAX_RETRY_MS), undefined, { ref: false });
      }
      return false;
    });
  }

  watch(claim: Claim): void {
    this.#watched.add(claim);
  }

  async transfer(from: Claim, to: Claim): Promise<Grant | undefined> {
    const { token } = this.#end(from) ?? from;
    this.#tries.set(to, { won: to, refusals: 0 });
    // This cannot be tried again, as an acquire can. So slow nodes get longer to decide a split vote.
    if (await this.#confirm(to, async (node) => (await node.transfer(token, to)) > 0, to.leaseMs / 2)) return GRANT;
    // Two callers have resumed one token, and this one may have got a minority.
    await this.release(to);
    return undefined;
  }

  async release(claim: Claim): Promise<void> {
    const won = this.#end(claim);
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
    const holderIn = (locks: RedisLock[]): RedisLock['holders'][0] | undefined => {
      const all = locks.flatMap(({ holders }) => holders);
      return all.find((a) => all.filter((b) => a.token === b.token).length >= this.#majority);
    };
    const locks = await vote(
      this.#nodes.map((node) => node.inspect(key)),
      (answers) => holderIn(answers) !== undefined || answers.every(({ holders }) => holders.length === 0),
    );
    const holder = holderIn(locks);
    return { holders: holder ? [holder] : [], waiters: 0 };
  }

  async list(prefix: string, limit: number): Promise<ListedLock[]> {
    const keys = await vote(this.#nodes.map((node) => scanLocks(node.link, prefix, limit)));
    return (await heldAmong([...new Set(keys.flat())], (key) => this.inspect(key))).slice(0, limit);
  }

  async forceRelease(key: string): Promise<boolean> {
    const holders = (await vote(this.#nodes.map((node) => node.inspect(key)))).flatMap((lock) => lock.holders);
    await vote(
      this.#nodes.map((node) => node.evict(key, holders)),
      () => false,
    );
    return holders.length > 0;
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

  /** Gives the claim's winning try, which no renewal may put back from now on. */
  #end(claim: Claim): RedisClaim | undefined {
    const state = this.#tries.get(claim);
    if (state) state.isEnding = true;
    this.#watched.delete(claim);
    return state?.won;
  }

  #vote(ask: (node: LockServer, at: number) => Promise<boolean>, stragglerMs?: number): Promise<boolean[]> {
    return vote(
      this.#nodes.map(ask),
      (answers) => yesIn(answers) >= this.#majority || this.#isLost(answers),
      stragglerMs,
    );
  }

  #isLost(answers: boolean[]): boolean {
    return answers.length - yesIn(answers) > this.#nodes.length - this.#majority;
  }

  async #confirm(
    claim: Claim,
    ask: (node: LockServer, won: RedisClaim, at: number) => Promise<boolean>,
    stragglerMs?: number,
  ): Promise<boolean> {
    const won = this.#tries.get(claim)?.won;
    if (!won) return false;
    const answers = await this.#vote((node, at) => ask(node, won, at), stragglerMs);
    if (yesIn(answers) >= this.#majority) return true;
    if (this.#isLost(answers)) return false;
    throw new StoreUnavailableError(`Only ${yesIn(answers)} of ${this.#nodes.length} Redlock nodes confirmed the lock`);
  }
}

/**
 * Locks on a majority of independent Redis masters, usually 3 or 5, given as clients or URLs. It has the
 * exclusive kinds only, with no order between processes and no fence.
 */
export function redlockStore(clients: readonly RedisSource[], options?: RedlockStoreOptions): LockStore {
  if (!Array.isArray(clients) || clients.length === 0) {
    throw invalidOption('clients', 'an array with a client or a URL for each node', withoutText(clients));
  }
  const sources = clients.map((client, index) => checkRedis(client, `clients[${index}]`));
  if (new Set(sources).size < sources.length) {
    throw new UsageError('INVALID_OPTION', 'Redlock needs independent nodes, but one is given twice');
  }
  const { timeoutMs } = applyOptions({ timeoutMs: DEFAULT_TIMEOUT_MS }, options, { timeoutMs: milliseconds(10) });
  return new RedlockStore(sources, systemClock, timeoutMs);
}
