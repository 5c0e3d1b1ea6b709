import type { Redis } from 'ioredis';
import CircuitBreaker from 'opossum';
import { ignore, StoreUnavailableError } from '../../base/errors.js';
import { Roster } from '../../base/roster.js';
import { type Client, connectErrors } from './client.js';

export interface LaneSettings {
  timeoutMs: number;
  /** Asks the server for any reply, while the breaker is open. */
  probe(): Promise<unknown>;
  onChange(cause: Error | undefined): void;
}

interface Pending {
  command(): Promise<unknown>;
  resolve(reply: unknown): void;
  reject(error: Error): void;
  /** Set once the command is on the wire. */
  sent: Promise<unknown> | undefined;
  socket: unknown;
  index: number;
}

/** How long the first connection may take: DNS, TLS and a Sentinel look-up are no outage. */
const CONNECT_BUDGET_MS = 2000;
/** Silence is counted in timer ticks, so that a blocked event loop counts as one tick however long it lasted. */
const TICKS_PER_TIMEOUT = 5;
const READY_POLL_MS = 2;
const PROBE_INTERVAL_MS = 200;
const CONNECTING = new Set(['wait', 'connecting', 'connect']);

/** For each command that was given up on: settles when the client is done with it after all. */
export const abandoned = new WeakMap<object, Promise<unknown>>();

/** The commands bound for one Redis server. Fails them all when it makes no progress, then fails fast until it does. */
export class Lane {
  readonly #client: Client;
  readonly #settings: LaneSettings;
  readonly #pending = new Roster<Pending>();
  /** Those not yet written, in order. */
  #parked: Pending[] = [];
  #breaker: CircuitBreaker | undefined;
  #outage: StoreUnavailableError | undefined;
  #ticker: NodeJS.Timeout | undefined;
  #readyPoll: NodeJS.Timeout | undefined;
  #silentTicks = 0;
  #bytesRead = 0;
  #connectedOnce = false;

  constructor(client: Client, settings: LaneSettings) {
    this.#client = client;
    this.#settings = settings;
  }

  get isDown(): boolean {
    return this.#outage !== undefined;
  }

  send<T>(command: () => Promise<T>): Promise<T> {
    if (this.#outage) return Promise.reject(this.#outage);
    return new Promise((resolve, reject) => {
      const pending: Pending = { command, resolve, reject, sent: undefined, socket: undefined, index: 0 };
      if (this.#pending.size === 0) this.#silentTicks = 0;
      this.#pending.add(pending);
      this.#ticker ??= setInterval(() => this.#tick(), this.#settings.timeoutMs / TICKS_PER_TIMEOUT).unref();
      // A command in ioredis's offline queue would still run after we gave up on it, so it waits here instead.
      if (this.#client.status === 'ready' && this.#readyPoll === undefined) return this.#write(pending);
      this.#parked.push(pending);
      this.#readyPoll ??= setInterval(() => this.#writeIfReady(), READY_POLL_MS);
    });
  }

  close(): void {
    this.#breaker?.shutdown();
    this.#abandon(new StoreUnavailableError('The Redis link is closed'));
  }

  #writeIfReady(): void {
    if (this.#client.status === 'wait') this.#client.connect().catch(ignore);
    if (this.#client.status !== 'ready') return;
    clearInterval(this.#readyPoll);
    this.#readyPoll = undefined;
    this.#silentTicks = 0;
    for (const pending of this.#parked.splice(0)) this.#write(pending);
  }

  #write(pending: Pending): void {
    pending.socket = (this.#client as Redis).stream;
    pending.sent = pending.command().then(
      (reply) => {
        this.#pending.remove(pending);
        this.#heard();
        pending.resolve(reply);
      },
      (cause: Error) => {
        this.#pending.remove(pending);
        // An error reply (out of memory, read-only) costs no waiting, and other commands may still work.
        if (cause.name === 'ReplyError') this.#heard();
        pending.reject(new StoreUnavailableError(`Redis failed a command: ${cause.message}`, { cause }));
      },
    );
  }

  #heard(): void {
    this.#silentTicks = 0;
    this.#connectedOnce = true;
    if (this.#outage) this.#breaker?.close();
  }

  /** Told not to send them again, ioredis 5 never settles the commands of a connection that it lost. */
  #failDropped(): void {
    const { options, stream } = this.#client as Redis;
    if (options.autoResendUnfulfilledCommands !== false) return;
    for (const pending of this.#pending.toArray()) {
      if (!pending.sent || pending.socket === stream) continue;
      this.#pending.remove(pending);
      pending.reject(new StoreUnavailableError('The connection to Redis was lost'));
    }
  }

  #tick(): void {
    this.#failDropped();
    if (this.#pending.size === 0) {
      clearInterval(this.#ticker);
      this.#ticker = undefined;
      return;
    }
    // A large reply, or replies to the app's own commands ahead of ours, are progress too.
    const bytesRead = (this.#client as Redis).stream?.bytesRead ?? 0;
    this.#silentTicks = bytesRead === this.#bytesRead ? this.#silentTicks + 1 : Math.min(this.#silentTicks + 1, 1);
    this.#bytesRead = bytesRead;

    const { status } = this.#client;
    const { timeoutMs } = this.#settings;
    // A Cluster is ready before it has connected to each node.
    const connecting =
      !this.#connectedOnce && (CONNECTING.has(status) || (status === 'ready' && this.#client.isCluster));
    const budgetMs = connecting ? Math.max(CONNECT_BUDGET_MS, timeoutMs) : timeoutMs;
    if (this.#silentTicks < (budgetMs / timeoutMs) * TICKS_PER_TIMEOUT) return;
    const cause = connectErrors.get(this.#client);
    const message = `Redis did not answer for ${budgetMs} ms (connection status: ${status})`;
    this.#trip(new StoreUnavailableError(cause?.message ? `${message}: ${cause.message}` : message, { cause }));
  }

  #trip(outage: StoreUnavailableError): void {
    this.#breaker ??= this.#newBreaker();
    this.#breaker.open();
    this.#abandon(outage);
    this.#settings.onChange(outage);
  }

  /** Probes in the background, so that no caller's command is ever the one that waits to find out. */
  #newBreaker(): CircuitBreaker {
    const breaker = new CircuitBreaker(() => this.#settings.probe().then(() => this.#heard()), {
      timeout: this.#settings.timeoutMs,
      resetTimeout: PROBE_INTERVAL_MS,
      rollingPercentilesEnabled: false,
      enableSnapshots: false,
      // The lane alone decides when a closed breaker opens.
      volumeThreshold: Number.MAX_SAFE_INTEGER,
    });
    breaker.on('halfOpen', () => breaker.fire().catch(ignore));
    breaker.on('close', () => {
      this.#outage = undefined;
      this.#settings.onChange(undefined);
    });
    return breaker;
  }

  #abandon(outage: StoreUnavailableError): void {
    this.#outage = outage;
    clearInterval(this.#ticker);
    clearInterval(this.#readyPoll);
    this.#ticker = this.#readyPoll = undefined;
    this.#parked = [];
    for (const pending of this.#pending.toArray()) {
      const { sent, reject } = pending;
      this.#pending.remove(pending);
      const error = sent ? new StoreUnavailableError(outage.message) : outage;
      if (sent) abandoned.set(error, sent);
      reject(error);
    }
  }
}
