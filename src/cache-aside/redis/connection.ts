import { newToken } from '../../rebuild-lock/lease/token.js';
import type { RedisSource } from '../../rebuild-lock/redis-link/client.js';
import { RedisLink } from '../../rebuild-lock/redis-link/link.js';
import { Subscriber } from '../../rebuild-lock/redis-link/subscriber.js';
import type { Reporter } from '../events.js';
import type { CacheSettings } from '../settings.js';
import type { Hearing, Journal, Write } from '../tiers/journal.js';
import type { Codec } from '../values/codec.js';
import { Layout } from './format.js';
import { Stamps } from './stamps.js';

/** The process's side of a connection: what it works with, and what it wants to hear. */
export interface Host {
  readonly config: CacheSettings;
  readonly codec: Codec;
  readonly journal: Journal;
  readonly reporter: Reporter;
  readonly flights: {
    /** A rebuild that had waiters ended. */
    wake(id: string): void;
    onHearingChanged(): void;
  };
  /** Another process wrote. */
  apply(write: Write): void;
}

/** One namespace on one Redis: the link, the key names, and the channel on which processes tell each other of writes. */
export class Connection implements Hearing {
  readonly link: RedisLink;
  readonly layout: Layout;
  readonly stamps: Stamps;
  readonly codec: Codec;
  readonly journal: Journal;
  readonly reporter: Reporter;
  readonly #host: Host;
  readonly #sender = newToken();
  #channel: string | undefined;
  #subscriber: Subscriber | undefined;

  constructor(redis: RedisSource, host: Host) {
    this.#host = host;
    this.codec = host.codec;
    this.journal = host.journal;
    this.reporter = host.reporter;
    this.link = new RedisLink(redis, {
      timeoutMs: host.config.storeTimeoutMs,
      onChange: (error) => this.reporter.emit('link', { part: 'commands', state: error ? 'down' : 'up', error }),
    });
    this.layout = new Layout(host.config.namespace);
    this.stamps = new Stamps(this.link, this.layout);
  }

  get channel(): string {
    this.#channel ??= this.link.channel(this.layout.channel);
    return this.#channel;
  }

  get liveSince(): number | undefined {
    return this.#subscriber?.liveSince;
  }

  get subscriberState(): 'idle' | 'up' | 'down' {
    if (this.#subscriber === undefined) return 'idle';
    return this.#subscriber.liveSince === undefined ? 'down' : 'up';
  }

  get heardAt(): number {
    return this.#subscriber?.heardAt ?? Number.NEGATIVE_INFINITY;
  }

  /** Subscribes on first use, so that a `lazyConnect` client stays lazy. */
  listen(): Subscriber {
    this.#subscriber ??= new Subscriber(this.link, this.channel, {
      onMessage: (message) => this.#onMessage(message),
      onLive: () => this.#onHearing('up'),
      onLost: () => this.#onHearing('down'),
    });
    return this.#subscriber;
  }

  /** The message that tells other processes of these writes. */
  notice(writes: Write[]): string {
    return JSON.stringify([
      this.#sender,
      writes.map(({ target, id, keepStale, holdMs }) => [target, id, keepStale, holdMs]),
    ]);
  }

  close(): void {
    this.#subscriber?.close();
    this.link.close();
  }

  #onMessage(message: string): void {
    if (message.startsWith('w')) {
      this.#host.flights.wake(this.layout.idOfEntryKey(message.slice(1 + this.link.keyPrefix.length)));
      return;
    }
    try {
      const [sender, writes] = JSON.parse(message) as [string, [Write['target'], string, boolean, number][]];
      if (sender === this.#sender) return;
      for (const [target, id, keepStale, holdMs] of writes) this.#host.apply({ target, id, keepStale, holdMs });
    } catch (error) {
      this.reporter.emit('decodeError', { key: this.channel, error });
    }
  }

  #onHearing(state: 'up' | 'down'): void {
    this.journal.hearingChanged();
    this.#host.flights.onHearingChanged();
    this.reporter.emit('link', { part: 'subscriber', state });
  }
}
