import type { Command, Redis, RedisOptions } from 'ioredis';
import { ignore } from '../../base/errors.js';
import {
  type DriverStatus,
  type Inbox,
  type RedisDriver,
  type Subscription,
  subscribeLater,
  type WireCommand,
} from '../driver.js';
import { unavailable } from '../errors.js';
import type { ClientWatch } from './client-watch.js';
import {
  buildCommand,
  commandClassOf,
  connectIfLazy,
  isReply,
  statusOf,
  subscribeOn,
  watchClient,
} from './ioredis-shared.js';

const OWN_OPTIONS: RedisOptions = {
  lazyConnect: true,
  retryStrategy: (attempt) => Math.min(attempt * 50, 500),
  // Commands fail with their connection. The link sends again those that it still waits for, and no others.
  maxRetriesPerRequest: 0,
  disconnectTimeout: 100,
  // A proxy such as twemproxy closes the connection on HELLO, INFO and CLIENT.
  protocol: 2,
  enableReadyCheck: false,
  disableClientInfo: true,
};

const TWIN_OPTIONS: RedisOptions = {
  lazyConnect: false,
  enableOfflineQueue: true,
  enableAutoPipelining: false,
  retryStrategy: () => null,
  sentinelRetryStrategy: () => null,
  disconnectTimeout: 100,
};

/** An ioredis `Redis`, standalone or through Sentinel: the app's own, or one that this driver opens for a URL. */
export class IoredisDriver implements RedisDriver {
  readonly keyPrefix: string;
  readonly nodes = undefined;
  readonly isReply = isReply;
  readonly #onConnection: () => void;
  /** The database of the URL. `undefined` for a client of the app's. */
  readonly #ownDatabase: number | undefined;
  readonly #opening: Promise<Redis>;
  /** Commands that the client would never settle if their socket closed. */
  readonly #droppable = new Map<Command, unknown>();
  /** Missing while ioredis is being loaded. */
  #client: Redis | undefined;
  #Command: typeof Command | undefined;
  #watch: ClientWatch | undefined;
  #loadError: Error | undefined;
  #isWanted = false;

  constructor(source: Redis | string, onConnection: () => void) {
    this.#onConnection = () => {
      this.#failDropped();
      onConnection();
    };
    if (typeof source === 'string') {
      const { pathname, searchParams } = new URL(source);
      this.keyPrefix = searchParams.get('keyPrefix') ?? '';
      this.#ownDatabase = Number.parseInt(pathname.slice(1) || searchParams.get('db') || '0', 10);
      this.#opening = this.#open(source);
      this.#opening.catch((error) => {
        this.#loadError = error;
      });
    } else {
      this.keyPrefix = String(source.options.keyPrefix ?? '');
      this.#opening = Promise.resolve(this.#adopt(source));
    }
  }

  get database(): number {
    return this.#ownDatabase ?? this.#client?.condition?.select ?? this.#client?.options.db ?? 0;
  }

  get status(): DriverStatus {
    return this.#client ? statusOf(this.#client) : 'connecting';
  }

  get connection(): unknown {
    return this.#client?.status === 'ready' ? this.#client.stream : undefined;
  }

  get lastError(): Error | undefined {
    return this.#watch?.lastError ?? this.#loadError;
  }

  get bytesRead(): number {
    return this.#client?.stream?.bytesRead ?? 0;
  }

  connect(): void {
    this.#isWanted = true;
    if (this.#client) connectIfLazy(this.#client);
  }

  /** When its own SELECT fails, ioredis only emits the error, and carries on in database 0. */
  async confirmDatabase(): Promise<void> {
    const { database } = this;
    if (database === 0) return;
    await this.send({ name: 'select', head: [String(database)], keys: [], args: [] }).catch((cause) => {
      const advice = 'use a database that exists and that the ACL allows with +select, or database 0';
      throw unavailable(`Redis did not select database ${database}`, cause, advice);
    });
  }

  send(wire: WireCommand): Promise<unknown> {
    const client = this.#client as Redis;
    const command = buildCommand(this.#Command as typeof Command, this.keyPrefix, wire);
    client.sendCommand(command);
    if (client.options.autoResendUnfulfilledCommands !== false) return command.promise;
    this.#droppable.set(command, client.stream);
    return command.promise.finally(() => this.#droppable.delete(command));
  }

  subscribe(channels: string[], inbox: Inbox): Subscription {
    return subscribeLater(this.#opening, (client) => subscribeOn(client.duplicate(TWIN_OPTIONS), channels, inbox));
  }

  leaveReplica(): void {
    const client = this.#client as Redis;
    // A client that the app has told not to reconnect would stay closed for good.
    if (client.status === 'ready' && typeof client.options.retryStrategy?.(1) === 'number') client.disconnect(true);
  }

  /** The app's standalone client is left alone: it would send its own unanswered commands a second time. */
  leaveSilentServer(): void {
    const client = this.#client;
    if (client?.status !== 'ready' && client?.status !== 'connect') return;
    if (this.#ownDatabase !== undefined || client.options.sentinels) client.stream.destroy();
  }

  close(): void {
    const leave = (client: Redis): void => {
      this.#watch?.leave(this.#onConnection);
      if (this.#ownDatabase !== undefined) client.disconnect();
    };
    this.#isWanted = false;
    this.#opening.then(leave, ignore);
  }

  async #open(url: string): Promise<Redis> {
    const { Redis } = await import('ioredis');
    // Its errors surface through the commands that they fail.
    const client = this.#adopt(new Redis(url, OWN_OPTIONS).on('error', ignore));
    if (this.#isWanted) connectIfLazy(client);
    return client;
  }

  #adopt(client: Redis): Redis {
    this.#client = client;
    this.#Command = commandClassOf(client);
    this.#watch = watchClient(client, this.#onConnection);
    return client;
  }

  /** Told not to send them again, ioredis 5 never settles the commands of a connection that it lost. */
  #failDropped(): void {
    for (const [command, socket] of this.#droppable) {
      if (socket !== this.#client?.stream) command.reject(new Error('The connection was lost'));
    }
  }
}
