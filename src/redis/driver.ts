import { ignore } from '../base/errors.js';

export type Argument = string | number;

/** A command as it goes on the wire: `name head… keys… args…`. */
export interface WireCommand {
  name: string;
  head: string[];
  /** Without the client's `keyPrefix`, which the driver adds. On Cluster the first one decides the node. */
  keys: string[];
  /** They can hold cached values, so the driver hides them from the client's errors, logs and traces. */
  args: Argument[];
}

/** `connecting` may just take a while. `reconnecting` means that an attempt has failed, or a connection was lost. */
export type DriverStatus = 'connecting' | 'ready' | 'reconnecting' | 'closed';

/** Hears from a subscriber's connection. */
export interface Inbox {
  onMessage(channel: string, message: string): void;
  /** Messages may be lost from now on. */
  onEnd(): void;
}

/** A connection that only listens. */
export interface Subscription {
  /** Resolves when Redis has confirmed the channels. */
  readonly confirmed: Promise<unknown>;
  close(): void;
}

/** A subscription that has to wait for its client. It can be closed meanwhile. */
export function subscribeLater<Client>(
  client: Promise<Client>,
  subscribe: (client: Client) => Subscription,
): Subscription {
  let isClosed = false;
  const opening = client.then((ready) => (isClosed ? undefined : subscribe(ready)));
  return {
    confirmed: opening.then((subscription) => subscription?.confirmed),
    close() {
      isClosed = true;
      opening.then((subscription) => subscription?.close()).catch(ignore);
    },
  };
}

/** What a Cluster client knows of its nodes. A node's name is its address. */
export interface ClusterNodes {
  /** The slot's master. Empty while it is not known. */
  masterOf(slot: number): string;
  /** Stands for the connection to a node while that is ready. Each new connection has another. */
  connectionTo(node: string): unknown;
  /** Sends a command that has no keys. */
  sendTo(node: string, command: WireCommand): Promise<unknown>;
  /** Has the commands that `send` makes reach each node in one write. */
  together(send: () => void): void;
  /** Whether the client may send an `MGET` to a replica. It never does so with a script. */
  readonly readsFromReplicas: boolean;
}

/**
 * All that herdgate asks of a Redis client. A driver keeps no timeouts and repeats nothing: the link does that.
 * Replies are strings, numbers, `null` and arrays of these. A client's options may turn numbers into text.
 */
export interface RedisDriver {
  readonly keyPrefix: string;
  readonly database: number;
  readonly status: DriverStatus;
  /** Stands for the connection while that is ready. Each new connection has another. */
  readonly connection: unknown;
  /** Why the client is not ready, such as a wrong password. */
  readonly lastError: Error | undefined;
  /** Grows while a reply arrives. Always 0 if the client does not tell. */
  readonly bytesRead: number;
  /** Only a Cluster client has them. */
  readonly nodes: ClusterNodes | undefined;
  /** Starts a client that connects on first use. */
  connect(): void;
  /** Rejects unless the connection uses `database`. */
  confirmDatabase(): Promise<unknown>;
  /** Called only while the client is ready. Commands for one server go out in the order of the calls. */
  send(command: WireCommand): Promise<unknown>;
  /** Whether Redis itself sent this error, as opposed to the client or the network. */
  isReply(error: Error): boolean;
  /** Opens a second connection to the same Redis. Its owner replaces it when it ends. */
  subscribe(channels: string[], inbox: Inbox): Subscription;
  /** The server has become a replica. A managed Redis moves its address to the new master, and closes no connection. */
  leaveReplica(): void;
  /** A frozen master sends no redirect and closes no socket, so the client would never learn of its successor. */
  leaveSilentServer(): void;
  /** Closes the client if it is herdgate's own. */
  close(): void;
}
