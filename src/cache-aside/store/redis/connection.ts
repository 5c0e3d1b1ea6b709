import type { Clock } from '../../../base/clock.js';
import { ignore, StoreUnavailableError } from '../../../base/errors.js';
import { newToken } from '../../../base/lease/token.js';
import type { RedisSource } from '../../../redis/client.js';
import { RedisLink } from '../../../redis/link.js';
import { abandoned } from '../../../redis/server-health.js';
import { NOTICE_MS, Subscriber } from '../../../redis/subscriber.js';
import type { Reporter } from '../../events.js';
import type { SubscriptionState } from '../../local/trust.js';
import type { Write } from '../../local/write-log.js';
import type { Codec } from '../../values/codec.js';
import type { StoreListener } from '../store.js';
import { Layout } from './format.js';
import { Stamps } from './stamps.js';

/** What a Redis store is made from. */
export interface RedisStoreParts {
  readonly redis: RedisSource;
  readonly namespace: string;
  readonly storeTimeoutMs: number;
  readonly leaseMs: number;
  readonly maxFleetLoads: number | undefined;
  readonly clock: Clock;
  readonly codec: Codec;
  readonly reporter: Reporter;
  readonly listener: StoreListener;
}

/** How long a Redis that is connected may be silent before it counts as down. Writes wait this long. */
const PATIENCE_MS = 2000;

type Notice = [sender: string, writes: [Write['target'], string, boolean, number, Write['kind']?][]];

/** One namespace on one Redis: the link, the key names, and the channel on which processes tell each other of writes. */
export class Connection implements SubscriptionState {
  readonly link: RedisLink;
  readonly layout: Layout;
  readonly stamps: Stamps;
  readonly codec: Codec;
  readonly reporter: Reporter;
  readonly noticeMs = NOTICE_MS;
  subscribedAt = 0;
  subscriber: Subscriber | undefined;
  readonly #listener: StoreListener;
  readonly #timeoutMs: number;
  readonly #sender = newToken();
  /** How to fail each request that does not wait for a slow Redis. */
  readonly #impatient = new Set<() => void>();
  #channel: string | undefined;
  #subscribing: Promise<void> | undefined;

  constructor({ redis, namespace, storeTimeoutMs, clock, codec, reporter, listener }: RedisStoreParts) {
    this.codec = codec;
    this.reporter = reporter;
    this.#listener = listener;
    this.#timeoutMs = storeTimeoutMs;
    this.link = new RedisLink(redis, {
      clock,
      timeoutMs: storeTimeoutMs,
      patienceMs: PATIENCE_MS,
      onChange: (error) => {
        reporter.link('commands', error ? 'down' : 'up', error);
        if (!error) listener.onChange();
      },
      onSlow: (isSlow) => {
        if (isSlow) for (const giveUp of this.#impatient) giveUp();
        else listener.onChange();
      },
    });
    this.layout = new Layout(namespace);
    this.stamps = new Stamps(this.link, this.layout);
  }

  get channel(): string {
    this.#channel ??= this.link.channel(this.layout.channel);
    return this.#channel;
  }

  get isLive(): boolean {
    return this.subscriber?.liveSince !== undefined;
  }

  get heardAt(): number {
    return this.subscriber?.heardAt ?? Number.NEGATIVE_INFINITY;
  }

  /**
   * Subscribes on first use, so that a `lazyConnect` client stays lazy. What is read before the subscription cannot be
   * trusted after it, so the first reads wait for the returned promise, which takes `storeTimeoutMs` at most.
   */
  listen(): Promise<void> | undefined {
    if (this.subscriber) return this.#subscribing;
    const subscriber = new Subscriber(this.link, this.channel, {
      onMessage: (message) => this.#onMessage(message),
      onLive: () => this.#onSubscription('up'),
      onLost: () => this.#onSubscription('down'),
    });
    this.subscriber = subscriber;
    this.#subscribing = new Promise<void>((resolve) => {
      const timer = setTimeout(resolve, this.#timeoutMs);
      subscriber.settled().then(() => resolve(clearTimeout(timer)));
    }).then(() => {
      this.#subscribing = undefined;
    });
    return this.#subscribing;
  }

  /** Sends a request to the server of `key`, unless that is slow. */
  ask<Reply>(key: string, send: () => Promise<Reply>): Promise<Reply> {
    return this.link.isSlow && this.link.isSlowFor(key) ? Promise.reject(slow()) : this.unlessSlow(send(), key);
  }

  /** Rejects as soon as Redis is slow. The command goes on. */
  unlessSlow<Reply>(reply: Promise<Reply>, key?: string): Promise<Reply> {
    return new Promise((resolve, reject) => {
      const giveUp = (): void => {
        if (key !== undefined && !this.link.isSlowFor(key)) return;
        const error = slow();
        abandoned.set(
          error,
          reply.then(ignore, (cause) => abandoned.get(cause)),
        );
        reject(error);
      };
      if (this.link.isSlow) giveUp();
      this.#impatient.add(giveUp);
      const done = (): unknown => this.#impatient.delete(giveUp);
      reply.then(done, done);
      reply.then(resolve, reject);
    });
  }

  /** The message that tells other processes of these writes. */
  notice(writes: Write[]): string {
    const listed = writes.map(({ target, id, keepStale, holdMs, kind }): Notice[1][number] =>
      kind ? [target, id, keepStale, holdMs, kind] : [target, id, keepStale, holdMs],
    );
    return JSON.stringify([this.#sender, listed] satisfies Notice);
  }

  close(): void {
    this.subscriber?.close();
    this.link.close();
  }

  #onMessage(message: string): void {
    if (message.startsWith('w')) {
      this.#listener.onWake(this.layout.idOfEntryKey(message.slice(1 + this.link.keyPrefix.length)));
      return;
    }
    try {
      const [sender, writes] = JSON.parse(message) as Notice;
      if (sender === this.#sender) return;
      for (const [target, id, keepStale, holdMs, kind] of writes) {
        this.#listener.onWrite({ target, id, keepStale, holdMs, kind });
      }
    } catch (error) {
      this.reporter.emit('decodeError', { key: this.channel, error });
    }
  }

  #onSubscription(state: 'up' | 'down'): void {
    this.subscribedAt = this.subscriber?.liveSince ?? this.subscribedAt;
    this.#listener.onChange();
    this.reporter.link('subscriber', state);
  }
}

function slow(): StoreUnavailableError {
  return new StoreUnavailableError('Redis is slow to answer');
}
