import { StoreUnavailableError } from '../../../base/errors.js';
import type { Claim, JobRecord } from '../../store.js';
import { storedPermits } from '../encoding.js';
import { encodeClaim } from '../ordered/format.js';
import type { Entry, Position, Ticket } from '../ordered/session.js';
import type { Connection, Operation } from './connection.js';
import type { Node, Tree } from './tree.js';

/** A parent's counter has 31 bits, and starts again only when the parent is removed. */
const MAX_SEQUENCE = 2_000_000_000;

/** What a ticket uses of its session. */
export interface TicketSession {
  readonly orphans: Set<Ticket>;
  run<T>(step: (tree: Tree) => Promise<T>): Promise<T>;
}

/** A claim as an ephemeral sequential node. */
export class ZooKeeperTicket implements Ticket {
  readonly #session: TicketSession;
  readonly #claim: Claim;
  readonly #since = Date.now();
  /** The parent's path, from the first request on. Then a node may exist, even if no reply has named it. */
  #lock: string | undefined;
  #node: { path: string; zxid: bigint } | undefined;
  /** The connection over which the queue was last read. */
  #connection: Connection | undefined;
  #watches: (() => void)[] = [];

  constructor(session: TicketSession, claim: Claim) {
    this.#session = session;
    this.#claim = claim;
  }

  enqueue(): Promise<Position> {
    return this.#session.run(async (tree) => {
      this.#connection = tree.connection;
      const isNew = this.#lock === undefined;
      this.#lock ??= tree.lockPath(this.#claim.key);
      let position = isNew ? undefined : await this.#locate(tree, await tree.queue(this.#lock));
      while (!position) position = await this.#create(tree, this.#lock);
      return position;
    });
  }

  watch(entries: Entry[]): void {
    this.unwatch();
    this.#watches = entries.map(({ path }) => (this.#connection as Connection).watch(path, () => this.#claim.wake()));
  }

  unwatch(): void {
    for (const stop of this.#watches.splice(0)) stop();
  }

  stands(): Promise<boolean> {
    return this.#asHolder(async (tree, path) => (await tree.connection.read(path)) !== undefined);
  }

  downgrade(): Promise<boolean> {
    const data = encodeClaim(this.#claim, Number.POSITIVE_INFINITY, this.#since);
    return this.#asHolder(async (tree, path) => (await tree.connection.commit([{ set: path, data }])) !== 'NO_NODE');
  }

  writeJob(record: JobRecord, retainMs: number): Promise<boolean> {
    return this.#asHolder((tree, path) => tree.writeJob(this.#claim.key, path, record, retainMs));
  }

  async remove(): Promise<void> {
    const { orphans } = this.#session;
    const lock = this.#lock;
    if (lock === undefined) return;
    orphans.delete(this);
    try {
      await this.#session.run((tree) => this.#remove(tree, lock));
    } catch (error) {
      if (error instanceof StoreUnavailableError) orphans.add(this);
      throw error;
    }
  }

  async #asHolder(step: (tree: Tree, path: string) => Promise<boolean>): Promise<boolean> {
    const node = this.#node;
    return node !== undefined && this.#session.run((tree) => step(tree, node.path));
  }

  /** Resolves to nothing if it guessed wrong whether the parent exists. */
  async #create(tree: Tree, lock: string): Promise<Position | undefined> {
    const claim = this.#claim;
    const create: Operation = {
      create: `${lock}/${claim.token}.${storedPermits(claim.permits)}.`,
      data: encodeClaim(claim, claim.permits, this.#since),
      sequential: true,
    };
    this.#node = undefined;
    if (tree.crowded.has(lock)) {
      const [outcome, queue] = await Promise.all([tree.change([create]), tree.queue(lock)]);
      if (typeof outcome === 'string') return void tree.crowded.delete(lock);
      this.#node = outcome;
      return this.#locate(tree, queue);
    }
    // Whoever makes the parent is first in its queue, and need not read it.
    const outcome = await tree.changeWithOthers([{ create: lock }, create]);
    if (outcome === 'NODE_EXISTS') return void tree.crowded.set(lock, true);
    if (typeof outcome === 'string') return void (await tree.makeRoots());
    this.#node = outcome;
    return { ahead: [], fence: outcome.zxid };
  }

  /** Resolves to nothing if the claim has no node. */
  async #locate(tree: Tree, queue: Node[]): Promise<Position | undefined> {
    const index = queue.findIndex(({ token }) => token === this.#claim.token);
    const own = queue[index];
    if (!own) return undefined;
    if (own.sequence < 0 || own.sequence > MAX_SEQUENCE) {
      await this.#remove(tree, this.#lock as string);
      throw new StoreUnavailableError("The lock's queue has to empty once, because its sequence numbers are used up");
    }
    if (this.#node?.path !== own.path) {
      const node = await tree.connection.read(own.path);
      if (!node) return undefined;
      this.#node = { path: own.path, zxid: node.stat.czxid.readBigInt64BE() };
    }
    const fence = this.#node.zxid;
    const ahead = queue.slice(0, index);
    const [head] = ahead;
    // A name cannot change, so a downgrade shows as a write to the node. It matters to readers only.
    if (head?.permits === 1 && !Number.isFinite(this.#claim.permits)) {
      if ((await tree.connection.read(head.path))?.stat.version) head.permits = Number.POSITIVE_INFINITY;
    }
    return { ahead, fence };
  }

  async #remove(tree: Tree, lock: string): Promise<void> {
    const path = this.#node?.path ?? (await tree.queue(lock)).find(({ token }) => token === this.#claim.token)?.path;
    if (path === undefined) return;
    if (!tree.crowded.has(lock)) {
      if (typeof (await tree.changeWithOthers([{ remove: path }, { remove: lock }])) !== 'string') return;
      tree.crowded.set(lock, true);
    }
    const [, parent] = await Promise.all([tree.connection.commit([{ remove: path }]), tree.connection.read(lock)]);
    if (parent?.stat.numChildren) return;
    if ((await tree.connection.commit([{ remove: lock }])) !== 'NOT_EMPTY') tree.crowded.delete(lock);
  }
}
