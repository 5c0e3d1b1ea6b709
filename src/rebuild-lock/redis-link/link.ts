import slotOf from 'cluster-key-slot';
import type { Redis } from 'ioredis';
import { ignore, StoreUnavailableError, UsageError } from '../../base/errors.js';
import { escapeKey } from '../../base/escape.js';
import { type Client, isCluster, openClient, type RedisSource } from './client.js';
import { abandoned, Lane } from './lane.js';
import { type Argument, Script } from './script.js';

export interface LinkSettings {
  /** How long Redis may make no progress before its commands fail. */
  timeoutMs: number;
  /** A server stopped answering (with the cause), or answers again (`undefined`). */
  onChange?(cause: Error | undefined): void;
}

/** A probe that has had no reply for this long means a dead connection, or one that the client dropped. */
const PROBE_PATIENCE_MS = 2000;
/** A script needs no further right in an ACL, and a Cluster's `scaleReads` does not send it to a replica. */
const PROBE = new Script('return 1');

/**
 * The one way to Redis, for the cache and the locks. Every command resolves, or rejects with
 * `StoreUnavailableError` within the timeout, whatever the client's own retry options are.
 */
export class RedisLink {
  readonly client: Client;
  /** What the client puts before every key. Scripts see it in KEYS. */
  readonly keyPrefix: string;
  readonly #owned: boolean;
  readonly #settings: LinkSettings;
  /** One lane per server, so that a dead Cluster node fails only its own keys. */
  readonly #lanes = new Map<string, Lane>();
  #closed = false;

  constructor(source: RedisSource, settings: LinkSettings) {
    this.#owned = typeof source === 'string';
    this.client = typeof source === 'string' ? openClient(source) : (source as Client);
    this.keyPrefix = String(this.client.options.keyPrefix ?? '');
    this.#settings = settings;
    if (this.client.isCluster && /^[^{]*\{\}/.test(this.keyPrefix)) {
      throw new UsageError('INVALID_OPTION', 'On Cluster, a keyPrefix with an empty {} turns hash tags off. Remove it');
    }
  }

  /** Whether any server's breaker is open. */
  get isDown(): boolean {
    for (const lane of this.#lanes.values()) if (lane.isDown) return true;
    return false;
  }

  /** A pub/sub channel that is as private as a key. Redis itself applies neither the database nor the prefix to one. */
  channel(name: string): string {
    const client = this.client as Redis;
    const database = client.condition?.select ?? client.options.db ?? 0;
    return `${name}@${database}:${escapeKey(this.keyPrefix)}`;
  }

  /** Keys with the same slot can share a command. Without Cluster all do. */
  slot(key: string): number {
    return this.client.isCluster ? slotOf(this.keyPrefix + key) : 0;
  }

  /** The address of the Cluster node that holds `key`. Empty without Cluster, and before it is known. */
  serverOf(key: string): string {
    return isCluster(this.client) ? (this.client.slots[this.slot(key)]?.[0] ?? '') : '';
  }

  /** Has the commands that `send` makes reach each Cluster node in one write. Keys in different slots need one each. */
  together(send: () => void): void {
    const sockets = isCluster(this.client) ? this.client.nodes('master').map((node) => node.stream) : [];
    for (const socket of sockets) socket?.cork();
    try {
      send();
    } finally {
      for (const socket of sockets) socket?.uncork();
    }
  }

  /** Sends a command to the server that holds `key`. */
  send<T>(key: string, command: () => Promise<T>): Promise<T> {
    if (this.#closed) return Promise.reject(new StoreUnavailableError('The Redis link is closed'));
    const server = this.serverOf(key);
    return (this.#lanes.get(server) ?? this.#openLane(server, key)).send(command);
  }

  /** Runs a script on one or more keys of one slot. */
  run<Reply>(script: Script, keys: string[], args: Argument[]): Promise<Reply> {
    return this.send(keys[0] as string, () => script.run(this.client, keys, args) as Promise<Reply>);
  }

  /**
   * A command that failed with `error` may yet run. Calls `undo` once the client is done with that command,
   * so that the undoing cannot overtake it.
   */
  undoAfter(error: unknown, undo: () => Promise<unknown>): void {
    Promise.resolve(abandoned.get(error as object))
      .then(undo)
      .catch(ignore);
  }

  /** Fails what is still pending, and closes the connection if it is herdgate's own. */
  close(): void {
    this.#closed = true;
    for (const lane of this.#lanes.values()) lane.close();
    if (this.#owned) this.client.disconnect();
  }

  #openLane(server: string, key: string): Lane {
    const lane = new Lane(this.client, {
      timeoutMs: this.#settings.timeoutMs,
      probe: this.#prober(key),
      onChange: (cause) => this.#settings.onChange?.(cause),
    });
    this.#lanes.set(server, lane);
    return lane;
  }

  #prober(key: string): () => Promise<unknown> {
    const { client } = this;
    let silence: { socket: unknown; status: string; since: number; reply?: Promise<unknown> } | undefined;
    return async () => {
      const { status, stream: socket } = client as Redis;
      if (silence?.status !== status || silence.socket !== socket)
        silence = { socket, status, since: performance.now() };
      const current = silence;
      // A frozen server still accepts connections, and ioredis waits for the handshake's reply without limit.
      if ((status === 'ready' || status === 'connect') && performance.now() - current.since > PROBE_PATIENCE_MS) {
        silence = undefined;
        this.#lookElsewhere();
        throw new Error('The connection is silent');
      }
      if (status !== 'ready') throw new Error(`The connection is ${status}`);
      current.reply ??= PROBE.run(client, [key], []).finally(() => {
        if (silence === current) silence = undefined;
      });
      return current.reply;
    };
  }

  /** A frozen master sends no redirect and closes no socket, so ioredis would never learn of its successor. */
  #lookElsewhere(): void {
    const { client } = this;
    if (isCluster(client)) client.refreshSlotsCache();
    else if (this.#owned || client.options.sentinels) client.stream.destroy();
  }
}
