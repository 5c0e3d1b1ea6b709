import slotOf from 'cluster-key-slot';
import type { Clock } from '../base/clock.js';
import { ignore, StoreUnavailableError, UsageError } from '../base/errors.js';
import { escapeKey } from '../base/escape.js';
import type { RedisSource } from './client.js';
import { type Attempt, CommandOrder } from './command-order.js';
import { ConnectionCheck } from './connection-check.js';
import type { Argument, RedisDriver } from './driver.js';
import { openDriver } from './drivers/index.js';
import { hasCode } from './errors.js';
import { Prober } from './prober.js';
import type { Script } from './script.js';
import { abandoned, type Command, ServerHealth } from './server-health.js';
import { hashTagOf, type Topology } from './topology.js';

export interface LinkSettings {
  clock: Clock;
  /** How long Redis may make no progress before its commands fail. */
  timeoutMs: number;
  /** If set, a server that is connected but silent is only slow after `timeoutMs`, and its commands fail after this. */
  patienceMs?: number;
  /** A server stopped answering (with the cause, which holds no key, value or password), or answers again. */
  onChange?(cause: Error | undefined): void;
  /** `isSlow` has changed. */
  onSlow?(isSlow: boolean): void;
  /** A connection is back or was replaced, so Redis may have lost data. Also called while no command is pending. */
  onReconnect?(): void;
}

/** An address may lead to the old master for some time, and each reconnect disturbs the app's own commands. */
const LEAVE_REPLICA_EVERY_MS = 1000;

/**
 * The one way to Redis, for the cache and the locks. Every command resolves, or rejects with
 * `StoreUnavailableError` once its server has made no progress for too long, whatever the client's own options are.
 */
export class RedisLink {
  readonly clock: Clock;
  /** Only for the other files of this folder. */
  readonly driver: RedisDriver;
  /** What the client puts before every key. Scripts see it in KEYS. */
  readonly keyPrefix: string;
  readonly #settings: LinkSettings;
  readonly #check: ConnectionCheck;
  readonly #order = new CommandOrder();
  /** By server, so that a dead Cluster node fails only its own keys. */
  readonly #healths = new Map<string, ServerHealth>();
  /** By server: the scripts that it should know. A script's first run brings its text, which saves a NOSCRIPT. */
  readonly #loaded = new Map<string, Set<Script>>();
  #isSlow = false;
  #leftReplicaAt = Number.NEGATIVE_INFINITY;
  #isClosed = false;

  constructor(source: RedisSource, settings: LinkSettings) {
    this.clock = settings.clock;
    this.driver = openDriver(source, () => this.#onConnection());
    this.keyPrefix = this.driver.keyPrefix;
    this.#settings = settings;
    this.#check = new ConnectionCheck(this.driver);
    if (this.driver.nodes && /^[^{]*\{\}/.test(this.keyPrefix)) {
      this.driver.close();
      throw new UsageError('INVALID_OPTION', 'On Cluster, a keyPrefix with an empty {} turns hash tags off. Remove it');
    }
  }

  /** Not known before Redis has first answered, unless the client is a Cluster's. */
  get topology(): Topology | undefined {
    return this.#check.topology;
  }

  /**
   * Whether keys of different hash tags may be on different servers, so that one command cannot take them all.
   * True until the topology is known, which it is when a `Batcher` sends.
   */
  get isSharded(): boolean {
    return this.#check.topology !== 'single';
  }

  /** Whether any server is down. */
  get isDown(): boolean {
    for (const health of this.#healths.values()) if (health.isDown) return true;
    return false;
  }

  /** Whether any server is connected, but has been silent for `timeoutMs`. Never true without `patienceMs`. */
  get isSlow(): boolean {
    return this.#isSlow;
  }

  /** Whether the server that holds `key` is slow. */
  isSlowFor(key: string): boolean {
    return this.#isSlow && this.#healths.get(this.serverOf(key))?.isSlow === true;
  }

  /** A pub/sub channel that is as private as a key. Redis itself applies neither the database nor the prefix to one. */
  channel(name: string): string {
    return `${name}@${this.driver.database}:${escapeKey(this.keyPrefix)}`;
  }

  /** Keys of one group can share a command. */
  groupOf(key: string): string {
    const { topology } = this.#check;
    if (topology === 'single') return '';
    return topology === 'slots' ? String(slotOf(this.keyPrefix + key)) : hashTagOf(this.keyPrefix + key);
  }

  /** The address of the Cluster node that holds `key`. Empty without a Cluster client, and before it is known. */
  serverOf(key: string): string {
    return this.driver.nodes?.masterOf(slotOf(this.keyPrefix + key)) ?? '';
  }

  /** Stands for the connection to a server while that is ready. Each new connection has another. */
  connectionTo(server: string): unknown {
    return server === '' ? this.driver.connection : this.driver.nodes?.connectionTo(server);
  }

  /** Resolves once the first connection has been checked, or Redis has turned out to be unavailable. */
  async discover(key: string): Promise<void> {
    if (!this.#check.hasEverPassed) await this.send(key, [], () => Promise.resolve()).catch(ignore);
  }

  /** Runs a script on one or more keys of one group. Scripts of a group take effect in the order of their calls. */
  run<Reply>(script: Script, keys: string[], args: Argument[]): Promise<Reply> {
    return this.#order.run(this.groupOf(keys[0] as string), this.#attemptOf(script, keys, args)) as Promise<Reply>;
  }

  /**
   * Like `run`, for a script that changes no key. It waits for no other script, and none waits for it.
   * `onWrite` is called when it goes out, which is later than this call if there is no connection yet.
   */
  read<Reply>(script: Script, keys: string[], args: Argument[], onWrite?: () => void): Promise<Reply> {
    const attempt = this.#attemptOf(script, keys, args, onWrite);
    return attempt(false).catch((error) => {
      if (!hasCode(error, /^NOSCRIPT/)) throw error;
      return attempt(true);
    }) as Promise<Reply>;
  }

  /** Calls `write`, which gives the driver commands for the server of `key`, once that server can take them. */
  send<Reply>(key: string, args: Argument[], write: () => Promise<Reply>): Promise<Reply> {
    return this.#send(this.serverOf(key), key, { args, write, written: undefined }) as Promise<Reply>;
  }

  /**
   * A command that failed with `error` may yet run. Calls `undo` once the client is done with that command and its
   * server is back, so that the undoing neither overtakes it nor fails at once.
   */
  undoAfter(error: unknown, undo: () => Promise<unknown>): void {
    Promise.resolve(abandoned.get(error as object))
      .then(undo)
      .catch(ignore);
  }

  /** Fails what is still pending, and closes the connection if it is herdgate's own. */
  close(): void {
    this.#isClosed = true;
    for (const health of this.#healths.values()) health.close();
    this.driver.close();
  }

  #attemptOf(script: Script, keys: string[], args: Argument[], onWrite?: () => void): Attempt {
    const key = keys[0] as string;
    let server = '';
    let needsText = false;
    const write = (): Promise<unknown> => {
      // A proxy would run it on the first key's server. It was built before the address came to lead to one.
      if (this.#check.topology === 'proxy' && keys.some((each) => this.groupOf(each) !== this.groupOf(key))) {
        return Promise.reject(new Error('Its keys may be on different servers'));
      }
      onWrite?.();
      const loaded = this.#loaded.get(server) ?? new Set();
      if (!needsText && loaded.has(script)) return this.driver.send(script.byHash(keys, args));
      this.#loaded.set(server, loaded.add(script));
      return this.driver.send(script.inFull(keys, args));
    };
    const command: Command = { args, write, written: undefined };
    return (inFull) => {
      server = this.serverOf(key);
      needsText = inFull;
      // A server that has lost one script has lost them all.
      if (inFull) this.#loaded.delete(server);
      return this.#send(server, key, command);
    };
  }

  #send(server: string, key: string, command: Command): Promise<unknown> {
    if (this.#isClosed) return Promise.reject(new StoreUnavailableError('The Redis link is closed'));
    return (this.#healths.get(server) ?? this.#watch(server, key)).send(command);
  }

  #watch(server: string, sampleKey: string): ServerHealth {
    const { timeoutMs, patienceMs = timeoutMs } = this.#settings;
    const health = new ServerHealth(this.driver, this.#check, {
      timeoutMs,
      patienceMs: Math.max(patienceMs, timeoutMs),
      sampleKey,
      isConnected: () => this.connectionTo(server) !== undefined,
      prober: new Prober(this.driver, this.#check, this.clock, sampleKey),
      onChange: (cause) => this.#settings.onChange?.(cause),
      onSlowChange: () => this.#onSlowChange(),
      onReadOnly: () => this.#leaveReplica(),
    });
    this.#healths.set(server, health);
    return health;
  }

  #onSlowChange(): void {
    const isSlow = [...this.#healths.values()].some((health) => health.isSlow);
    if (isSlow === this.#isSlow) return;
    this.#isSlow = isSlow;
    this.#settings.onSlow?.(isSlow);
  }

  #onConnection(): void {
    if (this.#isClosed) return;
    this.#loaded.clear();
    for (const health of this.#healths.values()) health.resume();
    if (this.#check.hasEverPassed) this.#settings.onReconnect?.();
  }

  #leaveReplica(): void {
    const now = this.clock.now();
    if (this.#isClosed || now - this.#leftReplicaAt < LEAVE_REPLICA_EVERY_MS) return;
    this.#leftReplicaAt = now;
    this.driver.leaveReplica();
  }
}
