// What the clients of node-redis 5 and 6 have in common. Nothing is imported from it: they are typed by shape.
import { type EventEmitter, errorMonitor } from 'node:events';
import { ignore } from '../../base/errors.js';
import type { DriverStatus, Inbox, Subscription, WireCommand } from '../driver.js';
import { ClientWatch } from './client-watch.js';

export type Arguments = (string | Buffer)[];

export interface AnyClient extends EventEmitter {
  /** The client itself, of which `withTypeMapping` and the like return views. */
  readonly _self: AnyClient;
  readonly _keyPrefix?: string | Buffer;
  readonly isOpen: boolean;
  /** A Cluster of version 5 has none. */
  readonly isReady?: boolean;
}

export interface NodeRedis extends AnyClient {
  readonly options?: { database?: number; socket?: object };
  connect(): Promise<unknown>;
  destroy(): unknown;
  duplicate(overrides?: object): this;
  subscribe(channels: string[], listener: (message: string, channel: string) => void): Promise<unknown>;
  sendCommand(args: Arguments, options: object): Promise<unknown>;
}

/** The app's defaults could turn replies into Buffers, let a command jump the queue, or give up on it. */
export const COMMAND_OPTIONS = { typeMapping: {}, asap: false, timeout: undefined, abortSignal: undefined };

const conceal = (): string => '?';

export function argumentsOf(keyPrefix: string, { name, head, keys, args }: WireCommand): Arguments {
  const all: Arguments = [name, ...head];
  for (const key of keys) all.push(keyPrefix + key);
  for (const argument of args) {
    if (typeof argument === 'number') {
      all.push(String(argument));
      continue;
    }
    // The client writes a Buffer's bytes, but its traces and OpenTelemetry's spans show what `toString` returns.
    const bytes = Buffer.from(argument);
    bytes.toString = conceal;
    all.push(bytes);
  }
  return all;
}

/** What every kind of node-redis client has in common. The app connects and closes it. */
export abstract class NodeRedisBase<Client extends AnyClient> {
  readonly keyPrefix: string;
  /** The client keeps its socket to itself. */
  readonly bytesRead = 0;
  /** If herdgate connected the client, the app's own `connect()` would throw. */
  readonly connect = ignore;
  protected readonly client: Client;
  protected readonly watch: ClientWatch;
  readonly #onConnection: () => void;

  constructor(client: Client, onConnection: () => void, attach: (watch: ClientWatch) => void) {
    this.keyPrefix = String(client._keyPrefix ?? '');
    this.client = client;
    this.#onConnection = onConnection;
    this.watch = ClientWatch.join(client._self, onConnection, (watch) => {
      watch.on(errorMonitor, (error: Error) => {
        watch.lastError = error;
      });
      attach(watch);
    });
  }

  get status(): DriverStatus {
    if (!this.client.isOpen) return 'closed';
    if (this.isReady) return 'ready';
    return this.watch.lastError ? 'reconnecting' : 'connecting';
  }

  get connection(): unknown {
    return this.status === 'ready' ? this.watch.connectionsTo('') : undefined;
  }

  get lastError(): Error | undefined {
    if (this.watch.lastError || this.client.isOpen) return this.watch.lastError;
    return new Error('The node-redis client is not open. Call `await client.connect()`');
  }

  protected get isReady(): boolean {
    return this.client.isReady === true;
  }

  /** A client whose SELECT fails never becomes ready. */
  async confirmDatabase(): Promise<void> {}

  /** The client's error classes have no names that survive a minifier, but Redis begins an error with its code. */
  isReply(error: Error): boolean {
    return /^[A-Z]+ /.test(error.message);
  }

  close(): void {
    this.watch.leave(this.#onConnection);
  }
}

/** Subscribes at the server of `client`, on a connection that does not reconnect. */
export function subscribeBeside(client: NodeRedis, channels: string[], inbox: Inbox): Subscription {
  const socket = { ...client.options?.socket, reconnectStrategy: false };
  const twin = client.duplicate({ socket, clientSideCache: undefined }).on('error', inbox.onEnd);
  let isClosed = false;
  // Version 5 leaves the socket open for good if it is destroyed while that connects.
  const hasSocket = new Promise((resolve) => twin.once('connect', resolve));
  const close = (): void => {
    isClosed = true;
    void hasSocket.then(() => twin.isOpen && twin.destroy());
  };
  const onMessage = (message: string, channel: string): void => inbox.onMessage(channel, message);
  return { confirmed: twin.connect().then(() => (isClosed ? undefined : twin.subscribe(channels, onMessage))), close };
}
