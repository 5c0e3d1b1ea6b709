import type { RedisLink } from './link.js';

/** Starts the message of a beat that somebody waits for. A heartbeat's message is a number. */
export const CATCH_UP = '#';

interface Round {
  readonly id: string;
  /** By server whose beat has not been heard: a key that leads there. */
  readonly routes: Map<string, string>;
  readonly result: Promise<boolean>;
  resolve(isCaughtUp: boolean): void;
  ticks: number;
}

/** A Cluster can lose a message between two nodes while the heartbeat goes on. */
const MAX_TICKS = 3;

/** A server delivers its messages in order. So once a beat that it published is heard, so is all that came before. */
export class CatchUp {
  readonly #link: RedisLink;
  readonly #publish: (key: string, message: string) => Promise<unknown>;
  readonly #rounds = new Map<string, Round>();
  /** The round that the calls of this tick share. */
  #unsent: Round | undefined;
  #count = 0;

  /** `publish` sends a beat through the server of `key`. */
  constructor(link: RedisLink, publish: (key: string, message: string) => Promise<unknown>) {
    this.#link = link;
    this.#publish = publish;
  }

  with(keys: readonly string[]): Promise<boolean> {
    if (keys.length === 0) return Promise.resolve(true);
    this.#unsent ??= this.#open();
    for (const key of keys) this.#unsent.routes.set(this.#link.serverOf(key) || this.#link.groupOf(key), key);
    return this.#unsent.result;
  }

  onBeat(message: string): void {
    const at = message.indexOf(' ');
    const round = this.#rounds.get(message.slice(0, at));
    if (round?.routes.delete(message.slice(at + 1)) && round.routes.size === 0) this.#end(round, true);
  }

  onTick(): void {
    for (const round of this.#rounds.values()) if (++round.ticks > MAX_TICKS) this.#end(round, false);
  }

  onLost(): void {
    for (const round of this.#rounds.values()) this.#end(round, false);
  }

  #open(): Round {
    let resolve!: Round['resolve'];
    const result = new Promise<boolean>((settle) => {
      resolve = settle;
    });
    const round = { id: CATCH_UP + this.#count++, routes: new Map(), result, resolve, ticks: 0 };
    this.#rounds.set(round.id, round);
    process.nextTick(() => {
      this.#unsent = undefined;
      for (const [server, key] of round.routes) {
        this.#publish(key, `${round.id} ${server}`).catch(() => this.#end(round, false));
      }
    });
    return round;
  }

  #end(round: Round, isCaughtUp: boolean): void {
    this.#rounds.delete(round.id);
    round.resolve(isCaughtUp);
  }
}
