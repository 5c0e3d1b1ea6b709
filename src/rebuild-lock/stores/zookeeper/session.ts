import { randomInt } from 'node:crypto';
import type { Clock } from '../../../base/clock.js';
import { ignore, StoreUnavailableError, UsageError } from '../../../base/errors.js';
import type { Claim, JobRecord } from '../../store.js';
import { decodeClaim } from '../ordered/format.js';
import { type Entry, type FoundClaim, Session, type Ticket } from '../ordered/session.js';
import { within } from '../within.js';
import type { Server } from './address.js';
import { Connection, type Identity } from './connection.js';
import { type TicketSession, ZooKeeperTicket } from './ticket.js';
import { Tree } from './tree.js';

export interface Settings {
  servers: Server[];
  root: string;
  auth: string | undefined;
  sweepMs: number;
}

/**
 * Only the leader expires sessions, and a follower's answer does not show that the leader has heard of the request: a
 * follower reports its sessions every half tick, which is a quarter of the shortest timeout. So a heartbeat counts
 * once a majority has confirmed another that was sent this share of the timeout later.
 */
const REPORT_SHARE = 1 / 4;

/** A ZooKeeper session, carried from one connection to the next. */
export class ZooKeeperSession extends Session implements TicketSession {
  /** Tickets whose removal failed. */
  readonly orphans = new Set<Ticket>();
  readonly #settings: Settings;
  #timeoutMs = this.askedMs;
  #identity: Identity | undefined;
  #tree: Tree | undefined;
  #connecting: Promise<Tree> | undefined;
  #nextServer: number;
  /** The leader has heard of the session since this time. */
  #heardAt = 0;
  /** Confirmed heartbeats that do not count yet. */
  #beats: { sentAt: number; answeredAt: number }[] = [];
  #sweepAt = 0;

  constructor(settings: Settings, askedMs: number, clock: Clock) {
    super(askedMs, clock);
    this.#settings = settings;
    this.#nextServer = randomInt(settings.servers.length);
  }

  get leaseMs(): number {
    return this.#timeoutMs / 2;
  }

  ticket(claim: Claim): Ticket {
    return new ZooKeeperTicket(this, claim);
  }

  readQueue(name: string): Promise<FoundClaim[]> {
    return this.run(async (tree) => {
      const [, queue] = await Promise.all([barrier(tree.connection), tree.queue(`${tree.locks}/${name}`)]);
      const read = async ({ path }: Entry): Promise<FoundClaim[]> => {
        const node = await tree.connection.read(path);
        const remove = (): Promise<unknown> => this.run(({ connection }) => connection.commit([{ remove: path }]));
        return node ? [{ ...decodeClaim(node.data), remove }] : [];
      };
      return (await Promise.all(queue.map(read))).flat();
    });
  }

  lockNames(start: string, after = ''): Promise<string[]> {
    return this.run(async ({ connection, locks }) => {
      const [, names] = await Promise.all([barrier(connection), connection.children(locks)]);
      return names.filter((name) => name.startsWith(start) && name > after).sort();
    });
  }

  readJob(key: string): Promise<JobRecord | undefined> {
    return this.run((tree) => tree.readJob(key));
  }

  /** Runs `step` at a time when the session is sure to last for `leaseMs`, and once more if the connection breaks. */
  async run<T>(step: (tree: Tree) => Promise<T>): Promise<T> {
    const tree = await this.#connected();
    try {
      return await step(tree);
    } catch (error) {
      if (!tree.connection.failure) throw error;
      return step(await this.#connected());
    }
  }

  protected get beatMs(): number {
    return this.#timeoutMs / 16;
  }

  protected async beat(): Promise<void> {
    const tree = await this.#connected();
    const sentAt = this.clock.now();
    await this.#inTime(tree.connection, barrier(tree.connection));
    this.#beats.push({ sentAt, answeredAt: this.clock.now() });
    const reported = this.#beats.findLastIndex(
      ({ answeredAt }) => answeredAt < sentAt - this.#timeoutMs * REPORT_SHARE,
    );
    for (const beat of this.#beats.splice(0, reported + 1)) this.#heardAt = Math.max(this.#heardAt, beat.sentAt);
    this.#tidy(tree);
  }

  protected async dispose(): Promise<void> {
    const connection = this.#tree?.connection;
    if (connection) await this.#inTime(connection, connection.close());
  }

  #tidy(tree: Tree): void {
    for (const orphan of this.orphans) orphan.remove().catch(ignore);
    if (this.clock.now() < this.#sweepAt) return;
    this.#sweepAt = this.clock.now() + this.#settings.sweepMs;
    tree.sweep(this.#settings.sweepMs).catch(ignore);
  }

  #connected(): Tree | Promise<Tree> {
    const tree = this.#tree;
    if (tree && !tree.connection.failure) {
      if (this.clock.now() + this.leaseMs < this.#heardAt + this.#timeoutMs) return tree;
      // After a pause the session may be about to expire. A new connection restarts the leader's timer at once, where a
      // heartbeat would reach it only with the follower's next report.
      tree.connection.drop(new StoreUnavailableError('ZooKeeper has not confirmed the session lately'));
    }
    this.#connecting ??= this.#connect().finally(() => {
      this.#connecting = undefined;
    });
    return this.#connecting;
  }

  /** Tries each server once. */
  async #connect(): Promise<Tree> {
    const { servers, root, auth } = this.#settings;
    let failure: unknown = new StoreUnavailableError('The ZooKeeper session has ended');
    for (let tried = 0; tried < servers.length && !this.ended; tried++) {
      const server = servers[this.#nextServer++ % servers.length] as Server;
      const startedAt = this.clock.now();
      const connection = new Connection(server, this.askedMs, this.#identity, auth);
      try {
        await this.#inTime(connection, this.#join(connection));
        this.#heardAt = startedAt;
        this.#tree = new Tree(connection, root);
        this.scheduleBeat(this.beatMs);
        this.#tidy(this.#tree);
        return this.#tree;
      } catch (error) {
        failure = error;
      }
    }
    throw failure;
  }

  async #join(connection: Connection): Promise<void> {
    const isAlive = await connection.opened;
    // A server with other limits can shorten the timeout, on which holders have counted.
    if (!isAlive || (this.#identity && connection.timeoutMs < this.#timeoutMs)) {
      const expired = new StoreUnavailableError('The ZooKeeper session has expired');
      this.end(expired);
      throw expired;
    }
    this.#identity = connection.identity;
    this.#timeoutMs = connection.timeoutMs;
    // A request of the earlier connection may still be on its way to the leader. Once this write is confirmed, that
    // request has either taken effect and can be read, or never will.
    await barrier(connection);
    if (!this.ended) return;
    await connection.close();
    throw new StoreUnavailableError('The ZooKeeper session has ended');
  }

  /** A connection that fails this is dropped, which also ends every other request that hangs on it. */
  #inTime(connection: Connection, work: Promise<void>): Promise<void> {
    return within(this.patienceMs, 'ZooKeeper did not answer', work).catch((error) => {
      connection.drop(error);
      throw error;
    });
  }
}

/** A write that changes nothing. A server that is cut off from the majority answers reads, but not this. */
async function barrier(connection: Connection): Promise<void> {
  await connection.commit([{ check: '/' }]).catch((error) => {
    // A user who may not read the root is refused by the leader, which proves contact with it just as well.
    if (!(error instanceof UsageError)) throw error;
  });
}
