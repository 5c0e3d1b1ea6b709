import { ignore } from '../../base/errors.js';
import { Watchdog, type Watched } from '../../base/lease/watchdog.js';
import type { Postponed } from '../../base/postponer.js';
import type { TurnBudget } from '../../base/turn-budget.js';
import type { Drafter } from '../draft.js';
import type { Load, Loaded, LoadServices } from '../load/load.js';
import type { LoadScope } from '../load/scope.js';
import type { Slot } from '../load/slot.js';
import type { LoadRequest } from '../load/source.js';
import { Entry } from '../local/entry.js';
import { BACKOFF } from '../local/failures.js';
import type { Local } from '../local/local.js';
import { judgeLoad, type LoadFacts, overrules } from '../local/trust.js';
import type { Committed, Draft, Ending, Lease, Store } from '../store/store.js';
import type { Caller } from './caller.js';

/** What a rebuild uses. */
export interface RebuildParts extends LoadServices {
  readonly store: Store | undefined;
  readonly local: Local;
  readonly drafter: Drafter;
  readonly budget: TurnBudget;
  readonly leaseMs: number;
  /** The values of timed-out loads that are being stored right now. */
  readonly lateStores: Set<Promise<void>>;
  /** Is given the work that outlives a call. */
  readonly waitUntil: ((work: Promise<unknown>) => void) | undefined;
}

/** The loader returned a value, and Redis has had its say. */
export interface Built extends LoadFacts {
  kind: 'built';
  /** `storeIf` turned the value down. */
  leavesOld: boolean;
}

/** The loader threw or timed out, and the lease has been given back. */
export interface Failed {
  kind: 'failed';
  outcome: Exclude<Loaded['outcome'], 'success'>;
  error: unknown;
  beganAt: number;
  wasOwner: boolean | undefined;
  /** After a timeout, and once the failure is on record: has the value stored if it still comes. */
  awaitLateValue?(): void;
}

/** The winner's part: run the loader, keep the lease alive meanwhile, and give it back with or without a value. */
export class Rebuild implements Watched, LoadRequest {
  readonly call: Caller['call'];
  readonly context: Caller['context'];
  readonly old: Entry | undefined;
  readonly slot: Slot | undefined;
  readonly skipsMemory: boolean;
  load: Load | undefined = undefined;
  readonly #parts: RebuildParts;
  readonly #winner: Caller;
  readonly #lease: Lease | undefined;
  readonly #beganAt: number;
  #watchdog: Watchdog | undefined;

  constructor(parts: RebuildParts, winner: Caller, lease: Lease | undefined, old: Entry | undefined, slot?: Slot) {
    this.call = winner.call;
    this.context = winner.context;
    this.old = old;
    this.slot = slot;
    this.skipsMemory = lease?.needsFreshInputs ?? false;
    this.#parts = parts;
    this.#winner = winner;
    this.#lease = lease;
    this.#beganAt = parts.clock.now();
  }

  async run(): Promise<Built | Failed> {
    const { clock, budget, postponer, drafter } = this.#parts;
    const postponed = this.#watchLease();
    const loaded = await this.#winner.source.load(this.#parts, this);
    const endedAt = clock.now();
    const turn = budget.turn();
    if (turn) await turn;
    if (this.#watchdog) this.#watchdog.stop();
    else if (postponed) postponer.cancel(postponed);
    if (loaded.outcome !== 'success') return this.#fail(loaded.outcome, loaded, endedAt);

    let draft: Draft;
    try {
      draft = drafter.ofLoad(this.call, loaded.result, loaded.scope, endedAt - this.#beganAt, this.load?.trace);
    } catch (error) {
      // A mistake in the program, which neither an old value nor a fallback should hide.
      return this.#fail('answer', { ...loaded, result: error }, endedAt);
    }
    // Awaited, since returning a promise from an async function takes two more turns.
    return await this.#commit(this.#lease, draft, loaded.scope, endedAt);
  }

  close(reason: Error): void {
    this.#winner.source.close?.(reason);
    this.load?.close(reason);
  }

  renew(): Promise<boolean> {
    return (this.#parts.store as Store).renew(this.#lease as Lease);
  }

  /** A lost lease does not stop the loader: the commit finds out, and its callers can still use the value. */
  onRenewal(outcome: string, error: unknown): void {
    const { reporter, local } = this.#parts;
    if (outcome === 'failed') reporter.storeError(error);
    else if (outcome === 'refused' && !overrules(local.log.since(this.#beganAt, this.call.id, []))) {
      reporter.leaseLost(this.call.settings.name);
    }
  }

  /** Most loads end before their lease needs a watchdog. */
  #watchLease(): Postponed | undefined {
    const { postponer, leaseMs, clock } = this.#parts;
    const lease = this.#lease;
    return (
      lease &&
      postponer.add(() => {
        this.#watchdog = new Watchdog(this, leaseMs, lease.requestedAt, clock);
      })
    );
  }

  async #commit(lease: Lease | undefined, draft: Draft, scope: LoadScope | undefined, endedAt: number): Promise<Built> {
    const { store, local, reporter } = this.#parts;
    const { id, tags } = this.call;
    const beganAt = this.#beganAt;
    let committed: Committed | 'refused' | 'unproven' = 'unproven';
    if (lease && store) {
      // Redis judges the key and its declared tags, unless it has yet to be told of a write.
      const isOverruled = (): boolean =>
        this.#hasOverruledInputs(draft, scope) || (!store.isTrusted && overrules(local.log.since(beganAt, id, tags)));
      const inputsSince = draft.tags === tags ? undefined : Math.min(beganAt, scope?.oldestSince ?? beganAt);
      try {
        committed = await store.commit(lease, draft, {
          inputsSince,
          isOverruled,
          isRefresh: this.#winner.need === 'new',
        });
      } catch (error) {
        reporter.storeError(error);
      }
    }
    const stored = typeof committed === 'object' ? committed : undefined;
    const storedAt = stored?.sentAt ?? endedAt;
    // Not the time of the commit: the tags are checked before it, and a write to one can come in between.
    const since = stored ? endedAt : beganAt;
    const { value, ttlMs, keepMs, trace, leavesOld } = draft;
    const version = stored?.version ?? 0;
    const facts = { id, version, since, storedAt, ttlMs, keepMs, loadMs: storedAt - beganAt, tags: draft.tags, trace };
    return {
      kind: 'built',
      entry: new Entry(value, facts),
      isRefused: committed === 'refused' || (!stored && this.#hasOverruledInputs(draft, scope)),
      writes: local.log.since(since, id, stored ? draft.tags : tags),
      endedAt,
      subscription: local.subscription,
      leavesOld,
    };
  }

  /** Whether a write has overruled an inner value, or a tag that only the result named. Redis knew of neither. */
  #hasOverruledInputs({ tags, hasTooManyTags }: Draft, scope: LoadScope | undefined): boolean {
    const { log } = this.#parts.local;
    if (scope?.isOverruled || hasTooManyTags) return true;
    if (tags === this.call.tags || !overrules(log.since(this.#beganAt, undefined, tags))) return false;
    const declared = new Set(this.call.tags);
    return tags.some(
      (tag) =>
        !declared.has(tag) && overrules(log.since(scope?.dependencies?.get(tag) ?? this.#beganAt, undefined, [tag])),
    );
  }

  async #fail(outcome: Failed['outcome'], loaded: Loaded, endedAt: number): Promise<Failed> {
    const { store, reporter, waitUntil } = this.#parts;
    const released = this.#lease && store?.release(this.#lease, this.#endingOf(outcome));
    const wasOwner = await released?.catch((error) => void reporter.storeError(error));
    const awaitLateValue = (): void => {
      if (loaded.late === undefined || wasOwner === false) return;
      const stored = this.#awaitLate(loaded, endedAt);
      waitUntil?.(stored);
    };
    return { kind: 'failed', outcome, error: loaded.result, beganAt: this.#beganAt, wasOwner, awaitLateValue };
  }

  #endingOf(outcome: Failed['outcome']): Ending {
    if (outcome === 'answer') return 'answer';
    if (outcome === 'failure' || outcome === 'timeout') return 'failure';
    // Waiters elsewhere would take a failure as a reason to degrade, though their own credentials may be good.
    const count = (this.#parts.local.failures.get(this.call.id)?.count ?? 0) + 1;
    return outcome === 'denied' && count >= BACKOFF.after ? 'backoff' : 'unused';
  }

  /** The source has done the work, so its value is stored, unless a write or another load came in between. */
  async #awaitLate({ late, scope }: Loaded, timedOutAt: number): Promise<void> {
    const { local, lateStores } = this.#parts;
    const failure = local.failures.get(this.call.id);
    const isLatest = (): boolean => failure !== undefined && local.failures.get(this.call.id) === failure;
    const period = local.log.enter();
    const result = await late;
    if (result && isLatest()) {
      const storing = this.#storeLate(result.value, scope, timedOutAt, isLatest).catch(ignore);
      lateStores.add(storing);
      await storing;
      lateStores.delete(storing);
    }
    local.log.leave(period);
  }

  async #storeLate(
    value: unknown,
    scope: LoadScope | undefined,
    timedOutAt: number,
    isLatest: () => boolean,
  ): Promise<void> {
    const { store, local, clock, drafter } = this.#parts;
    const now = clock.now();
    const draft = drafter.ofLoad(this.call, value, scope, now - this.#beganAt, undefined);
    draft.ttlMs = Math.floor(draft.ttlMs - (now - timedOutAt));
    if (draft.ttlMs <= 0 || (this.#lease && !(await store?.reclaim(this.#lease)))) return;
    const built = await this.#commit(this.#lease, draft, scope, now);
    if (judgeLoad(built).keep && isLatest()) local.keep(built.entry);
    local.memory?.resize(built.entry);
  }
}
