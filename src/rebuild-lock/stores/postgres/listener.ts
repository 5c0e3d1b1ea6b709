import type { Clock } from '../../../base/clock.js';
import { ignore } from '../../../base/errors.js';
import { backoffMs } from '../../../base/lease/sleeper.js';
import { newToken } from '../../../base/lease/token.js';
import type { Listener, Waiters } from '../sql/store.js';
import { CHANNEL } from './database.js';
import type { Client, Pool } from './driver.js';

const BEAT_MS = 1000;
/** Counted in beats, not in time, so that a blocked event loop is not taken for a dead connection. */
const MISSED_BEATS = 3;
/** The connection is closed when nobody has waited for this many beats. */
const IDLE_BEATS = 10;
const FIRST_RETRY_MS = 100;
const MAX_RETRY_MS = 60_000;

/**
 * Listens on a connection of its own: one from the pool would starve a small pool, and hold up `pool.end()`. Behind
 * a pooler or a dead link LISTEN succeeds and hears nothing, so the proof is a beat sent through the pool.
 */
export class PostgresListener implements Listener {
  readonly #pool: Pool;
  readonly #waiters: Waiters;
  readonly #clock: Clock;
  readonly #beatChannel = `herdgate_beat_${newToken()}`;
  #client: Client | undefined;
  #timer: NodeJS.Timeout | undefined;
  #live = false;
  #beating = false;
  #missedBeats = 0;
  #idleBeats = 0;
  #failures = 0;
  #retryAt = 0;

  constructor(pool: Pool, waiters: Waiters, clock: Clock) {
    this.#clock = clock;
    this.#pool = pool;
    this.#waiters = waiters;
  }

  listen(): boolean {
    this.#idleBeats = 0;
    if (!this.#client && this.#waiters.any() && this.#clock.now() >= this.#retryAt) this.#connect();
    return this.#live;
  }

  close(): void {
    clearInterval(this.#timer);
    this.#client?.end().catch(ignore);
    this.#client = undefined;
    this.#live = false;
  }

  #connect(): void {
    const client = new this.#pool.Client(this.#pool.options);
    const drop = (): void => this.#drop(client);
    this.#client = client;
    this.#missedBeats = 0;
    this.#timer = setInterval(() => this.#tick(client), BEAT_MS).unref();
    client.on('error', drop);
    client.on('end', drop);
    client.on('notification', ({ channel, payload }) => {
      if (channel === CHANNEL) this.#waiters.handOver(payload);
      else if (channel === this.#beatChannel && client === this.#client) this.#onBeat(client).catch(drop);
    });
    client
      .connect()
      .then(() => client.query(`LISTEN "${this.#beatChannel}"`))
      .then(() => this.#beat(), drop);
    client.unref?.();
  }

  #tick(client: Client): void {
    this.#idleBeats = this.#waiters.any() ? 0 : this.#idleBeats + 1;
    if (this.#idleBeats >= IDLE_BEATS) this.close();
    else if (this.#pool.ending || ++this.#missedBeats >= MISSED_BEATS) this.#drop(client);
    else this.#beat();
  }

  async #beat(): Promise<void> {
    // Beats must not pile up in an exhausted pool.
    if (this.#beating) return;
    this.#beating = true;
    const beat = { text: `NOTIFY "${this.#beatChannel}"`, query_timeout: BEAT_MS * MISSED_BEATS };
    await this.#pool.query(beat).catch(ignore);
    this.#beating = false;
  }

  async #onBeat(client: Client): Promise<void> {
    this.#missedBeats = this.#failures = 0;
    if (this.#live) return;
    // This waits for the first beat. Behind a pooler the LISTEN would stay on a server connection that has no client,
    // and the pooler would log a warning for every hand-over.
    await client.query(`LISTEN ${CHANNEL}`);
    if (client !== this.#client) return;
    this.#live = true;
    // A hand-over from before LISTEN can be missing from an answer that is still on its way.
    this.#waiters.wakeAll();
  }

  #drop(client: Client): void {
    if (client !== this.#client) return;
    this.close();
    this.#retryAt = this.#clock.now() + backoffMs(this.#failures++, FIRST_RETRY_MS, MAX_RETRY_MS);
    // They poll from now on.
    this.#waiters.wakeAll();
  }
}
