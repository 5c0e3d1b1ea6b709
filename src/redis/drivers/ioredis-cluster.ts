import type { Cluster, Command, Redis } from 'ioredis';
import { ignore } from '../../base/errors.js';
import type { ClusterNodes, DriverStatus, Inbox, RedisDriver, Subscription, WireCommand } from '../driver.js';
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

/** The app's ioredis `Cluster`. */
export class IoredisClusterDriver implements RedisDriver, ClusterNodes {
  readonly keyPrefix: string;
  readonly database = 0;
  readonly bytesRead = 0;
  readonly nodes: ClusterNodes = this;
  readonly isReply = isReply;
  /** A replica answers with a redirect, which the client follows. */
  readonly leaveReplica = ignore;
  readonly #client: Cluster;
  readonly #watch: ClientWatch;
  readonly #onConnection: () => void;
  readonly #Command: typeof Command;

  constructor(client: Cluster, onConnection: () => void) {
    this.keyPrefix = String(client.options.keyPrefix ?? '');
    this.#client = client;
    this.#Command = commandClassOf(client);
    this.#onConnection = onConnection;
    this.#watch = watchClient(client, onConnection, (watch) => {
      // The client drops a node whose connection has closed, and connects to it again at its next command.
      watch.on('-node', () => watch.onConnection());
    });
  }

  get status(): DriverStatus {
    return statusOf(this.#client);
  }

  get connection(): unknown {
    return this.#client.status === 'ready' ? this.#client : undefined;
  }

  get lastError(): Error | undefined {
    const error: (Error & { lastNodeError?: Error }) | undefined = this.#watch.lastError;
    return error?.lastNodeError ?? error;
  }

  get readsFromReplicas(): boolean {
    return this.#client.options.scaleReads !== 'master';
  }

  connect(): void {
    connectIfLazy(this.#client);
  }

  /** A Cluster has only one. */
  async confirmDatabase(): Promise<void> {}

  send(wire: WireCommand): Promise<unknown> {
    const command = buildCommand(this.#Command, this.keyPrefix, wire);
    this.#client.sendCommand(command);
    return command.promise;
  }

  subscribe(channels: string[], inbox: Inbox): Subscription {
    const options = { lazyConnect: false, enableOfflineQueue: true, clusterRetryStrategy: () => null };
    // A Cluster moves its subscription to another node by itself, and messages fall into the gap.
    return subscribeOn(this.#client.duplicate([], options).on('-node', inbox.onEnd), channels, inbox);
  }

  leaveSilentServer(): void {
    if (this.#client.status === 'ready' || this.#client.status === 'connect') this.#client.refreshSlotsCache();
  }

  close(): void {
    this.#watch.leave(this.#onConnection);
  }

  masterOf(slot: number): string {
    return this.#client.slots[slot]?.[0] ?? '';
  }

  connectionTo(address: string): unknown {
    const node = this.#nodeAt(address);
    return node?.status === 'ready' ? node.stream : undefined;
  }

  sendTo(address: string, wire: WireCommand): Promise<unknown> {
    const node = this.#nodeAt(address);
    if (!node) return Promise.reject(new Error('The node has left the Cluster'));
    const command = buildCommand(this.#Command, '', wire);
    node.sendCommand(command);
    return command.promise;
  }

  together(send: () => void): void {
    const sockets = this.#client.nodes('master').map((node) => node.stream);
    for (const socket of sockets) socket?.cork();
    try {
      send();
    } finally {
      for (const socket of sockets) socket?.uncork();
    }
  }

  #nodeAt(address: string): Redis | undefined {
    return this.#client.nodes('master').find(({ options }) => `${options.host}:${options.port}` === address);
  }
}
