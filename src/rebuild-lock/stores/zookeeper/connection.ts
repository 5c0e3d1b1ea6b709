import type { Socket } from 'node:net';
import zookeeper from 'node-zookeeper-client';
import { ignore, StoreUnavailableError, UsageError } from '../../../base/errors.js';
import type { Server } from './address.js';

/** The driver's inner part. The store needs these two members, which version 1.1.3 has. */
interface Manager {
  socket: Socket;
  findNextServer(use: (server: Server) => void): void;
}

/** What lets a session go on over another connection. */
export interface Identity {
  sessionId: Buffer;
  sessionPassword: Buffer;
}

/** Of ZooKeeper's node status, what the store reads. The buffers are 64-bit numbers. */
export interface Stat {
  czxid: Buffer;
  mzxid: Buffer;
  mtime: Buffer;
  version: number;
  numChildren: number;
}

export type Operation =
  | { create: string; data?: Buffer; sequential?: true }
  | { set: string; data?: Buffer }
  | { remove: string; version?: number }
  | { check: string; version?: number };

/** The errors that are answers about a node. */
const REFUSALS = ['NO_NODE', 'NODE_EXISTS', 'NOT_EMPTY', 'BAD_VERSION'] as const;
export type Refused = (typeof REFUSALS)[number];
export type Results = { path: string; stat: Stat }[];

type Done<T> = (error: unknown, value: T) => void;

const { CreateMode, ACL } = zookeeper as typeof zookeeper & { ACL: Record<string, zookeeper.ACL[]> };

const managerOf = (client: zookeeper.Client): Manager =>
  (client as unknown as { connectionManager: Manager }).connectionManager;

export function checkDriver(): void {
  if (typeof managerOf(zookeeper.createClient('unused'))?.findNextServer === 'function') return;
  const message =
    'herdgate/lock/zookeeper cannot use this version of its driver. Run: npm install node-zookeeper-client@1.1.3';
  throw new UsageError('UNSUPPORTED', message);
}

/**
 * One socket to one server. The driver's own reconnecting is turned off: it never notices a silent server, keeps half
 * a reply from the old socket, and sends queued requests late. Here every request fails with its socket.
 */
export class Connection {
  /** Resolves to false if the server says that the session has expired. */
  readonly opened: Promise<boolean>;
  /** Why it closed. */
  failure: Error | undefined;
  readonly #client: zookeeper.Client;
  readonly #socket: Socket;
  readonly #acl: zookeeper.ACL[] | undefined;
  readonly #pending = new Set<(error: Error) => void>();
  /** By path: who is to be told. An empty set is a watch that the server still has. */
  readonly #watches = new Map<string, Set<() => void>>();

  constructor(server: Server, sessionTimeout: number, identity: Identity | undefined, auth: string | undefined) {
    const client = zookeeper.createClient('unused', { sessionTimeout, ...identity });
    const manager = managerOf(client);
    manager.findNextServer = (use) => {
      manager.findNextServer = ignore;
      use(server);
    };
    if (auth) client.addAuthInfo('digest', Buffer.from(auth));
    client.connect();
    this.#client = client;
    this.#acl = auth ? ACL.CREATOR_ALL_ACL : ACL.OPEN_ACL_UNSAFE;
    this.#socket = manager.socket.unref();
    const lost = (cause?: unknown): void =>
      this.drop(new StoreUnavailableError(`No connection to ZooKeeper at ${server.host}:${server.port}`, { cause }));
    this.#socket.on('error', lost).on('end', lost);
    this.opened = this.#request((done) => {
      client.once('connected', () => done(null, true));
      client.once('expired', () => done(null, false));
    }).then((opened) => opened === true);
  }

  get identity(): Identity {
    return { sessionId: this.#client.getSessionId(), sessionPassword: this.#client.getSessionPassword() };
  }

  /** As granted by the server. */
  get timeoutMs(): number {
    return this.#client.getSessionTimeout();
  }

  /** Closes the socket, and leaves the session. */
  drop(failure: Error): void {
    if (this.failure) return;
    this.failure = failure;
    this.#socket.destroy(failure);
    for (const reject of this.#pending) reject(failure);
    for (const path of this.#watches.keys()) this.#fire(path);
  }

  /** Ends the session. The server then closes the socket. */
  async close(): Promise<void> {
    await this.#request(() => this.#client.close()).catch(ignore);
  }

  /** All or nothing. It passes through the leader and a majority, even if it is refused or only checks. */
  commit(operations: Operation[]): Promise<Results | Refused> {
    return this.#request((done) => {
      const multi = this.#client.transaction();
      for (const step of operations) {
        if ('create' in step) {
          const mode = step.sequential ? CreateMode.EPHEMERAL_SEQUENTIAL : CreateMode.PERSISTENT;
          multi.create(step.create, step.data, this.#acl, mode);
        } else if ('set' in step) multi.setData(step.set, step.data ?? null, -1);
        else if ('remove' in step) multi.remove(step.remove, step.version);
        else multi.check(step.check, step.version);
      }
      multi.commit(done);
    });
  }

  async children(path: string): Promise<string[]> {
    const names = await this.#request<string[]>((done) => this.#client.getChildren(path, done));
    return typeof names === 'string' ? [] : names;
  }

  async read(path: string, watcher?: () => void): Promise<{ data: Buffer; stat: Stat } | undefined> {
    const node = await this.#request<{ data: Buffer; stat: Stat }>((done) =>
      this.#client.getData(path, watcher as () => void, (error, data, stat) =>
        done(error, { data: data as Buffer, stat: stat as unknown as Stat }),
      ),
    );
    return typeof node === 'string' ? undefined : node;
  }

  /** Calls `listener` once the node is gone or rewritten, or the connection is lost. Returns how to stop listening. */
  watch(path: string, listener: () => void): () => void {
    const listeners = this.#watches.get(path) ?? new Set();
    listeners.add(listener);
    if (!this.#watches.has(path)) {
      this.#watches.set(path, listeners);
      const fire = (): void => this.#fire(path);
      this.read(path, fire).then((node) => {
        if (!node) fire();
        // A downgrade may have come between the caller's look at the queue and this watch.
        else if (node.stat.version > 0) for (const tell of listeners) tell();
      }, fire);
    }
    return () => listeners.delete(listener);
  }

  #fire(path: string): void {
    const listeners = this.#watches.get(path) ?? [];
    this.#watches.delete(path);
    for (const listener of listeners) listener();
  }

  #request<T>(send: (done: Done<T>) => void): Promise<T | Refused> {
    return new Promise((resolve, reject) => {
      if (this.failure) throw this.failure;
      this.#pending.add(reject);
      send((error, value) => {
        const name = (error as zookeeper.Exception | null)?.name;
        if (!error) resolve(value);
        else if (REFUSALS.includes(name as Refused)) resolve(name as Refused);
        else if (name === 'NO_AUTH') reject(denied(error));
        else this.drop(new StoreUnavailableError(`ZooKeeper failed a request: ${error}`, { cause: error }));
        this.#pending.delete(reject);
      });
    });
  }
}

function denied(cause: unknown): Error {
  const message = 'ZooKeeper denies access to the lock nodes. Check the option auth, and the path in connectString';
  return new UsageError('INVALID_OPTION', message, { cause });
}
