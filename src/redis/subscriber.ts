import { ignore } from '../base/errors.js';
import { newToken } from '../base/lease/token.js';
import { CATCH_UP, CatchUp } from './catch-up.js';
import { type Inbox, type Subscription, subscribeLater } from './driver.js';
import type { RedisLink } from './link.js';
import { Script } from './script.js';

export interface Listener {
  onMessage(message: string): void;
  /** Messages published before this moment may have been lost. From now on they arrive. */
  onLive(): void;
  onLost(): void;
}

const BEAT_MS = 700;
/** Counted in beats, not in time, so that a blocked event loop is not taken for a dead connection. */
const MISSED_BEATS = 3;
/** The longest that a dead subscriber goes unnoticed. */
export const NOTICE_MS = 3000;
const FIRST_RETRY_MS = 50;
const MAX_RETRY_MS = 1000;
/** An ACL that denies pub/sub seldom changes. */
const DENIED_RETRY_MS = 30_000;
/** Among shards a plain PUBLISH goes to any server, whose silence would then be blamed on another. */
const PUBLISH = new Script("return redis.call('PUBLISH', ARGV[1], ARGV[2])");

/**
 * Listens to one channel on a connection of its own. A connection that is black-holed, or left on an old master,
 * looks healthy from inside, so the proof of life is a beat published on the command connection and heard here.
 */
export class Subscriber {
  /** When the subscription of the current connection began, or `undefined` while none is proven. */
  liveSince: number | undefined;
  /** When the last beat that came back was sent. Every message published before it has been heard. */
  heardAt = Number.NEGATIVE_INFINITY;
  readonly #link: RedisLink;
  readonly #channel: string;
  readonly #beatChannel: string;
  readonly #listener: Listener;
  readonly #catchUp: CatchUp;
  readonly #firstAttempt: Promise<void>;
  #attempted: () => void = ignore;
  #connection: Subscription | undefined;
  #subscribedAt: number | undefined;
  #timer: NodeJS.Timeout | undefined;
  #missedBeats = 0;
  #failures = 0;

  /** Connects at once. `channel` comes from `link.channel`. */
  constructor(link: RedisLink, channel: string, listener: Listener) {
    this.#link = link;
    this.#channel = channel;
    this.#beatChannel = `${channel}:beat:${newToken()}`;
    this.#listener = listener;
    this.#catchUp = new CatchUp(link, (key, message) => this.#publish(key, message));
    this.#firstAttempt = new Promise((resolve) => {
      this.#attempted = resolve;
    });
    this.#connect();
  }

  /** Resolves once the first connection is live or has failed. */
  settled(): Promise<void> {
    return this.#firstAttempt;
  }

  /** Resolves to whether every message that the servers of these keys published before this call has been heard. */
  caughtUp(keys: readonly string[]): Promise<boolean> {
    return this.liveSince === undefined ? Promise.resolve(false) : this.#catchUp.with(keys);
  }

  close(): void {
    clearTimeout(this.#timer);
    const connection = this.#connection;
    this.#connection = this.#subscribedAt = this.liveSince = undefined;
    connection?.close();
    this.#catchUp.onLost();
    this.#attempted();
  }

  #connect(): void {
    const link = this.#link;
    // If the app has closed its client, an open subscription would keep the process alive.
    if (link.driver.status === 'closed') {
      this.#retry(MAX_RETRY_MS);
      return;
    }
    const inbox: Inbox = {
      onEnd: () => this.#drop(connection),
      onMessage: (channel, message) => {
        if (connection !== this.#connection) return;
        if (channel === this.#channel) this.#listener.onMessage(message);
        else if (message.startsWith(CATCH_UP)) this.#catchUp.onBeat(message);
        else this.#onBeat(Number(message));
      },
    };
    const connection = subscribeLater(link.discover(this.#channel), () => {
      // Behind a proxy a beat could come back, while messages that scripts publish on other servers never would.
      if (link.topology === undefined || link.topology === 'proxy') throw new Error('No pub/sub is known to work');
      return link.driver.subscribe([this.#channel, this.#beatChannel], inbox);
    });
    this.#connection = connection;
    // A new connection gets longer for its first beat: it has a handshake to do.
    this.#missedBeats = -1;
    this.#timer = setInterval(() => this.#tick(connection), BEAT_MS).unref();
    connection.confirmed.then(
      () => {
        if (connection !== this.#connection) return;
        this.#subscribedAt = this.#link.clock.now();
        this.#beat(connection);
      },
      (error) => this.#drop(connection, error),
    );
  }

  #tick(connection: Subscription): void {
    this.#catchUp.onTick();
    if (++this.#missedBeats >= MISSED_BEATS || this.#link.driver.status === 'closed') this.#drop(connection);
    else if (this.#subscribedAt !== undefined) this.#beat(connection);
  }

  #beat(connection: Subscription): void {
    this.#publish(this.#channel, String(this.#link.clock.now())).catch((error: Error) => {
      if (isDenial(error.cause)) this.#drop(connection, error.cause);
    });
  }

  /** Publishes on the beat's channel, through the server of `key`. */
  #publish(key: string, message: string): Promise<unknown> {
    const link = this.#link;
    const args = [this.#beatChannel, message];
    if (link.isSharded) return link.read(PUBLISH, [key], args);
    return link.send(key, args, () => link.driver.send({ name: 'publish', head: [], keys: [], args }));
  }

  #onBeat(sentAt: number): void {
    this.#missedBeats = this.#failures = 0;
    const wasLive = this.liveSince !== undefined;
    this.liveSince = this.#subscribedAt;
    this.heardAt = sentAt;
    if (!wasLive) this.#listener.onLive();
    this.#attempted();
  }

  #drop(connection: Subscription, cause?: unknown): void {
    if (connection !== this.#connection) return;
    const wasLive = this.liveSince !== undefined;
    this.#retry(isDenial(cause) ? DENIED_RETRY_MS : Math.min(FIRST_RETRY_MS * 2 ** this.#failures++, MAX_RETRY_MS));
    if (wasLive) this.#listener.onLost();
  }

  #retry(delayMs: number): void {
    this.close();
    this.#timer = setTimeout(() => this.#connect(), delayMs).unref();
  }
}

const isDenial = (error: unknown): boolean => error instanceof Error && /^NOPERM|unknown command/.test(error.message);
