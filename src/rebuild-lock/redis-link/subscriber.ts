import { ignore } from '../../base/errors.js';
import { newToken } from '../lease/token.js';
import { type Client, openTwin } from './client.js';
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
/** A Cluster client sends a plain PUBLISH to any node, whose silence would then be blamed on another. */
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
  readonly #firstAttempt: Promise<void>;
  #attempted: () => void = ignore;
  #connection: Client | undefined;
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
    this.#firstAttempt = new Promise((resolve) => {
      this.#attempted = resolve;
    });
    this.#connect();
  }

  /** Resolves once the first connection is live or has failed. */
  settled(): Promise<void> {
    return this.#firstAttempt;
  }

  close(): void {
    clearTimeout(this.#timer);
    const connection = this.#connection;
    this.#connection = this.#subscribedAt = this.liveSince = undefined;
    connection?.disconnect();
    this.#attempted();
  }

  #connect(): void {
    // The app has closed its client. An open twin would keep the process alive.
    if (this.#link.client.status === 'end') {
      this.#retry(MAX_RETRY_MS);
      return;
    }
    const connection = openTwin(this.#link.client);
    this.#connection = connection;
    // A new connection gets longer for its first beat: it has a handshake to do.
    this.#missedBeats = -1;
    this.#timer = setInterval(() => this.#tick(connection), BEAT_MS).unref();
    connection.on('end', () => this.#drop(connection));
    // A Cluster moves its subscription to another node by itself, and messages fall into the gap.
    connection.on('-node', () => this.#drop(connection));
    connection.on('message', (channel: string, message: string) => {
      if (connection !== this.#connection) return;
      if (channel === this.#channel) this.#listener.onMessage(message);
      else this.#onBeat(Number(message));
    });
    connection.subscribe(this.#channel, this.#beatChannel).then(
      () => {
        if (connection !== this.#connection) return;
        this.#subscribedAt = performance.now();
        this.#beat(connection);
      },
      (error) => this.#drop(connection, error),
    );
  }

  #tick(connection: Client): void {
    if (++this.#missedBeats >= MISSED_BEATS || this.#link.client.status === 'end') this.#drop(connection);
    else if (this.#subscribedAt !== undefined) this.#beat(connection);
  }

  #beat(connection: Client): void {
    const link = this.#link;
    const sentAt = String(performance.now());
    const sending = link.client.isCluster
      ? link.run(PUBLISH, [this.#channel], [this.#beatChannel, sentAt])
      : link.send(this.#channel, () => link.client.publish(this.#beatChannel, sentAt));
    sending.catch((error: Error) => {
      if (isDenial(error.cause)) this.#drop(connection, error.cause);
    });
  }

  #onBeat(sentAt: number): void {
    this.#missedBeats = this.#failures = 0;
    const wasLive = this.liveSince !== undefined;
    this.liveSince = this.#subscribedAt;
    this.heardAt = sentAt;
    if (!wasLive) this.#listener.onLive();
    this.#attempted();
  }

  #drop(connection: Client, cause?: unknown): void {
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
