import type { Clock } from '../../../base/clock.js';
import { StoreUnavailableError } from '../../../base/errors.js';
import { keepAlive, letExit } from '../../../base/keep-alive.js';
import type { Claim, Grant, JobRecord, ListedLock, LockStore, Refusal, StoredLock } from '../../store.js';
import { keyOf, nameStart, nodeName } from './format.js';
import type { Entry, FoundClaim, Session, Ticket } from './session.js';

/** The end of a session is one transaction that names all its nodes, and ZooKeeper takes none above 1 MB. */
const MAX_CLAIMS = 2000;
/** For a session that `inspect` has to open. */
const DEFAULT_TIMEOUT_MS = 30_000;
/** How many locks `list` reads at once. */
const LIST_READS = 32;

/** Leases are rounded down to a few steps, so that claims share sessions. */
function timeoutFor(leaseMs: number): number {
  const stepMs = leaseMs < 10_000 ? 1000 : leaseMs < 60_000 ? 5000 : 60_000;
  return Math.max(1000, leaseMs - (leaseMs % stepMs));
}

/** The nodes of which one must change before a claim can hold. None: it holds. */
function blockers(ahead: Entry[], permits: number): Entry[] {
  const other = ahead.findLastIndex((entry) => entry.permits !== permits);
  if (ahead.length - other - 1 >= permits) return ahead.slice(-permits);
  return other < 0 ? [] : ahead.slice(other, other + 1);
}

function holdersIn(queue: FoundClaim[]): FoundClaim[] {
  const firstWaiter = queue.findIndex(({ permits }, index) => permits !== queue[0]?.permits || index >= permits);
  return firstWaiter < 0 ? queue : queue.slice(0, firstWaiter);
}

function toLock(queue: FoundClaim[]): StoredLock {
  const holders = holdersIn(queue);
  return { holders, waiters: queue.length - holders.length };
}

/** Locks as queues of ordered nodes that live in sessions. Each waiter watches only the nodes that it waits for. */
export class OrderedStore implements LockStore {
  readonly name: string;
  readonly #clock: Clock;
  readonly #open: (timeoutMs: number, clock: Clock) => Session;
  readonly #places = new WeakMap<Claim, { session: Session; ticket: Ticket }>();
  #sessions: Session[] = [];

  constructor(name: string, clock: Clock, open: (timeoutMs: number, clock: Clock) => Session) {
    this.#clock = clock;
    this.name = name;
    this.#open = open;
  }

  acquire(claim: Claim): Promise<Grant | Refusal> {
    return this.#inLiveSession(
      () => this.#place(claim),
      async ({ session, ticket }) => {
        const { ahead, fence } = await ticket.enqueue();
        if (session.ended) throw new StoreUnavailableError(`The ${this.name} session has ended`);
        const waitedFor = blockers(ahead, claim.permits);
        if (waitedFor.length === 0) {
          ticket.unwatch();
          return { granted: true, fence, leaseMs: session.leaseMs };
        }
        if (claim.waits) ticket.watch(waitedFor);
        else await this.release(claim);
        return { granted: false };
      },
    );
  }

  renew(claim: Claim): Promise<boolean> {
    return this.#ifPlaced(claim, (ticket) => ticket.stands());
  }

  async release(claim: Claim): Promise<void> {
    const place = this.#places.get(claim);
    if (!place) return;
    const { session, ticket } = place;
    session.claims.delete(claim);
    ticket.unwatch();
    if (!session.ended) await this.#call(session, () => ticket.remove());
    this.#places.delete(claim);
  }

  downgrade(claim: Claim): Promise<boolean> {
    return this.#ifPlaced(claim, (ticket) => ticket.downgrade());
  }

  async inspect(key: string): Promise<StoredLock> {
    return toLock(await this.#readQueue(nodeName(key)));
  }

  async list(prefix: string, limit: number): Promise<ListedLock[]> {
    const found: ListedLock[] = [];
    let names: string[] = [];
    for (let after: string | undefined; found.length < limit; ) {
      if (names.length === 0) names = await this.#read((session) => session.lockNames(nameStart(prefix), after));
      const some = names.splice(0, LIST_READS);
      if (some.length === 0) break;
      after = some.at(-1);
      const visit = async (name: string): Promise<void> => {
        const queue = await this.#readQueue(name);
        const key = keyOf(name, queue);
        if (queue.length > 0 && key?.startsWith(prefix)) found.push({ key, ...toLock(queue) });
      };
      await Promise.all(some.map(visit));
    }
    return found.slice(0, limit);
  }

  async forceRelease(key: string): Promise<boolean> {
    // If the step is repeated in a new session, the successor may hold by then. So it removes those of its first read.
    let tokens: Set<string> | undefined;
    return this.#read(async (session) => {
      const queue = await session.readQueue(nodeName(key));
      tokens ??= new Set(holdersIn(queue).map(({ token }) => token));
      await Promise.all(queue.map((claim) => tokens?.has(claim.token) && claim.remove()));
      return tokens.size > 0;
    });
  }

  readJob(key: string): Promise<JobRecord | undefined> {
    return this.#read((session) => session.readJob(key));
  }

  writeJob(claim: Claim, record: JobRecord, retainMs: number): Promise<boolean> {
    return this.#ifPlaced(claim, (ticket) => ticket.writeJob(record, retainMs));
  }

  async close(): Promise<void> {
    await Promise.all(this.#sessions.splice(0).map((session) => this.#call(session, () => session.end())));
  }

  #place(claim: Claim): { session: Session; ticket: Ticket } {
    let place = this.#places.get(claim);
    if (place && !place.session.ended) return place;
    place?.ticket.unwatch();
    const timeoutMs = timeoutFor(claim.leaseMs);
    const session = this.#session(
      timeoutMs,
      ({ askedMs, claims }) => askedMs === timeoutMs && claims.size < MAX_CLAIMS,
    );
    session.claims.add(claim);
    place = { session, ticket: session.ticket(claim) };
    this.#places.set(claim, place);
    return place;
  }

  #session(timeoutMs: number, fits: (session: Session) => boolean): Session {
    let session = this.#sessions.find((open) => !open.ended && fits(open));
    if (!session) {
      session = this.#open(timeoutMs, this.#clock);
      this.#sessions = [...this.#sessions.filter(({ ended }) => !ended), session];
    }
    return session;
  }

  async #ifPlaced(claim: Claim, step: (ticket: Ticket) => Promise<boolean>): Promise<boolean> {
    const place = this.#places.get(claim);
    return place !== undefined && !place.session.ended && this.#call(place.session, () => step(place.ticket));
  }

  #readQueue(name: string): Promise<FoundClaim[]> {
    return this.#read((session) => session.readQueue(name));
  }

  #read<T>(step: (session: Session) => Promise<T>): Promise<T> {
    return this.#inLiveSession(
      () => ({ session: this.#session(DEFAULT_TIMEOUT_MS, () => true) }),
      ({ session }) => step(session),
    );
  }

  /** A session can expire unnoticed while the process is paused. The call that finds out goes on in a new one. */
  async #inLiveSession<P extends { session: Session }, T>(find: () => P, step: (place: P) => Promise<T>): Promise<T> {
    for (let isFirst = true; ; isFirst = false) {
      const place = find();
      try {
        return await this.#call(place.session, () => step(place));
      } catch (error) {
        const isClosed = this.#sessions.length === 0;
        if (!isFirst || !place.session.ended || isClosed) throw error;
      }
    }
  }

  /** Sessions do not keep the process alive, so a call has to. */
  async #call<T>(session: Session, step: () => Promise<T>): Promise<T> {
    session.usedAt = this.#clock.now();
    keepAlive();
    try {
      return await step();
    } finally {
      letExit();
    }
  }
}
