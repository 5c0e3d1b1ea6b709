import { StoreUnavailableError } from '../base/errors.js';
import { IndexedSet } from '../base/indexed-set.js';
import type { ConnectionCheck } from './connection-check.js';
import type { Argument, RedisDriver } from './driver.js';
import { hasCode, unavailable } from './errors.js';
import type { Prober } from './prober.js';

export interface HealthSettings {
  timeoutMs: number;
  /** How long a server that is connected may be silent. At least `timeoutMs`. */
  patienceMs: number;
  /** A key of this server's. */
  sampleKey: string;
  isConnected(): boolean;
  prober: Prober;
  onChange(cause: Error | undefined): void;
  onSlowChange(): void;
  /** A command failed because the server is a replica. */
  onReadOnly(): void;
}

/** A command for one server. It may be written more than once. */
export interface Command {
  readonly args: Argument[];
  write(): Promise<unknown>;
  /** Once it has been written: settles when the client is done with it. */
  written: Promise<unknown> | undefined;
}

interface Pending {
  command: Command;
  resolve(reply: unknown): void;
  reject(error: Error): void;
  writes: number;
  index: number;
}

/** How long the first connection may take: DNS, TLS and a Sentinel look-up are no outage. */
const CONNECT_BUDGET_MS = 2000;
/** Silence is counted in timer ticks, so that a blocked event loop counts as one tick however long it lasted. */
const TICKS_PER_TIMEOUT = 5;
/** A command that is lost with its connection is written again. One that keeps ending connections fails. */
const MAX_WRITES = 3;
/** Buffers on the way hide how far an upload has got. So a large command gets the time that a slow network needs. */
const UPLOAD = { freeCharacters: 64 * 1024, charactersPerMs: 256, maxMs: 30_000 };
/** A server that answers like this will fail every command. */
const TAKES_NO_COMMANDS = /^(LOADING|NOAUTH)/;

/** For the error of a command that may yet run: resolves when the client is done with it, and its server is back. */
export const abandoned = new WeakMap<object, Promise<unknown>>();

/** The commands bound for one Redis server. Fails them all when it makes no progress, then fails fast until it does. */
export class ServerHealth {
  /** Connected, but silent for `timeoutMs`. Its commands are still waiting. */
  isSlow = false;
  readonly #driver: RedisDriver;
  readonly #check: ConnectionCheck;
  readonly #settings: HealthSettings;
  readonly #pending = new IndexedSet<Pending>();
  /** Those that wait for a connection, in order. In the client's offline queue they would run after we gave up. */
  #parked: Pending[] = [];
  #outage: { error: StoreUnavailableError; ended: Promise<void>; end(): void } | undefined;
  #ticker: NodeJS.Timeout | undefined;
  #silentTicks = 0;
  #bytesRead = 0;
  #hasAnswered = false;
  #isClosed = false;

  constructor(driver: RedisDriver, check: ConnectionCheck, settings: HealthSettings) {
    this.#driver = driver;
    this.#check = check;
    this.#settings = settings;
  }

  get isDown(): boolean {
    return this.#outage !== undefined;
  }

  send(command: Command): Promise<unknown> {
    if (this.#outage) return Promise.reject(this.#outageErrorFor(command));
    return new Promise((resolve, reject) => {
      const pending: Pending = { command, resolve, reject, writes: 0, index: 0 };
      if (this.#pending.size === 0) this.#silentTicks = 0;
      this.#pending.add(pending);
      this.#ticker ??= setInterval(() => this.#tick(), this.#settings.timeoutMs / TICKS_PER_TIMEOUT).unref();
      if (this.#parked.length === 0 && this.#check.hasPassed) this.#write(pending);
      else this.#park(pending);
    });
  }

  /** Writes the parked commands if the connection is fit for them, and otherwise takes the next step to make it so. */
  resume(): void {
    if (this.#parked.length === 0) return;
    if (this.#check.hasPassed) {
      this.#ticker?.unref();
      this.#silentTicks = 0;
      for (const pending of this.#parked.splice(0)) this.#write(pending);
    } else if (this.#driver.status === 'ready') {
      this.#check.run(this.#settings.sampleKey).then(
        () => this.resume(),
        (error) => this.#goDown(error),
      );
    } else {
      this.#driver.connect();
    }
  }

  close(): void {
    this.#isClosed = true;
    this.#settings.prober.stop();
    this.#abandon(new StoreUnavailableError('The Redis link is closed'));
  }

  #park(pending: Pending): void {
    // There may be no socket that keeps the process alive until the caller has its answer.
    this.#ticker?.ref();
    if (this.#parked.push(pending) === 1) this.resume();
  }

  #write(pending: Pending): void {
    pending.writes++;
    pending.command.written = pending.command.write().then(
      (reply) => {
        this.#pending.remove(pending);
        this.#heard();
        pending.resolve(reply);
      },
      (cause: Error) => this.#onFailure(pending, cause),
    );
  }

  #onFailure(pending: Pending, cause: Error): void {
    const isReply = this.#driver.isReply(cause);
    if (!isReply && pending.writes < MAX_WRITES && !this.#settings.isConnected()) {
      this.#park(pending);
      return;
    }
    const error = unavailable('Redis failed a command', cause);
    this.#pending.remove(pending);
    pending.reject(error);
    // Any other error reply (out of memory, read-only) costs no waiting, and other commands may still work.
    if (hasCode(error, TAKES_NO_COMMANDS)) this.#goDown(error);
    else if (isReply) this.#heard();
    // Redis 6 puts the code of an error in a script at the end of its message.
    if (hasCode(error, /READONLY /)) this.#settings.onReadOnly();
  }

  #heard(): void {
    this.#silentTicks = 0;
    this.#hasAnswered = true;
    if (this.isSlow) this.#setSlow(false);
    if (this.#outage === undefined || this.#isClosed) return;
    this.#settings.prober.stop();
    this.#outage.end();
    this.#outage = undefined;
    this.#settings.onChange(undefined);
  }

  #tick(): void {
    if (this.#pending.size === 0) {
      this.#stopTicking();
      return;
    }
    this.resume();
    // A large reply, or replies to the app's own commands ahead of ours, are progress too.
    const { bytesRead, status, lastError } = this.#driver;
    this.#silentTicks = bytesRead === this.#bytesRead ? this.#silentTicks + 1 : 1;
    this.#bytesRead = bytesRead;
    const { timeoutMs, patienceMs } = this.#settings;
    const silentMs = (this.#silentTicks / TICKS_PER_TIMEOUT) * timeoutMs;
    if (silentMs < timeoutMs) return;

    // A Cluster is ready before it has connected to each node.
    const isStarting = !this.#hasAnswered && (status === 'connecting' || status === 'ready');
    const isConnected = this.#settings.isConnected();
    let budgetMs = isConnected ? patienceMs + this.#uploadMs() : timeoutMs;
    if (isStarting) budgetMs = Math.max(budgetMs, CONNECT_BUDGET_MS);
    if (silentMs < budgetMs) {
      if (isConnected && !isStarting && patienceMs > timeoutMs) this.#setSlow(true);
      return;
    }
    const message = `Redis did not answer for ${Math.round(budgetMs)} ms (connection status: ${status})`;
    this.#goDown(
      lastError && status !== 'ready' ? unavailable(message, lastError) : new StoreUnavailableError(message),
    );
  }

  /** The time for the largest command. Those before it would have been answered, and those after it cannot be. */
  #uploadMs(): number {
    let largest = 0;
    for (const { command } of this.#pending.toArray()) {
      const size = command.args.reduce<number>((sum, argument) => sum + String(argument).length, 0);
      largest = Math.max(largest, size - UPLOAD.freeCharacters);
    }
    return Math.min(largest / UPLOAD.charactersPerMs, UPLOAD.maxMs);
  }

  #goDown(error: StoreUnavailableError): void {
    if (this.#outage) return;
    this.#settings.prober.start(() => this.#heard());
    this.#abandon(error);
    this.#settings.onChange(error);
  }

  #abandon(error: StoreUnavailableError): void {
    let end!: () => void;
    const ended = new Promise<void>((resolve) => {
      end = resolve;
    });
    this.#outage = { error, ended, end };
    this.#parked = [];
    for (const pending of this.#pending.toArray()) {
      this.#pending.remove(pending);
      pending.writes = MAX_WRITES;
      pending.reject(this.#outageErrorFor(pending.command));
    }
    this.#stopTicking();
  }

  #outageErrorFor({ written }: Command): Error {
    const { error, ended } = this.#outage as { error: Error; ended: Promise<void> };
    if (!written) return error;
    const own = new StoreUnavailableError(error.message, { cause: error.cause });
    abandoned.set(own, Promise.all([written, ended]));
    return own;
  }

  #stopTicking(): void {
    clearInterval(this.#ticker);
    this.#ticker = undefined;
    // The callers of failed commands hear first, so that nobody takes the end of slowness for a recovery.
    if (this.isSlow) setImmediate(() => this.#setSlow(false));
  }

  #setSlow(isSlow: boolean): void {
    if (this.isSlow === isSlow) return;
    this.isSlow = isSlow;
    this.#settings.onSlowChange();
  }
}
