import type { Clock } from '../base/clock.js';
import type { ConnectionCheck } from './connection-check.js';
import type { RedisDriver } from './driver.js';
import { Script } from './script.js';

const INTERVAL_MS = 200;
/** A probe or a handshake that has had no reply for this long means a dead connection. */
const PATIENCE_MS = 2000;
/** A script needs no further right in an ACL, and no Cluster client sends it to a replica. */
const PROBE = new Script('return 1');

/** Asks a server that is down for any reply. So no caller's command is ever the one that waits to find out. */
export class Prober {
  readonly #driver: RedisDriver;
  readonly #check: ConnectionCheck;
  readonly #clock: Clock;
  readonly #key: string;
  #timer: NodeJS.Timeout | undefined;
  /** The probe that is out, or the wait for a connection. There is one at a time, so that they do not pile up. */
  #attempt: { connection: unknown; since: number } | undefined;

  /** `key` is one that the server holds. */
  constructor(driver: RedisDriver, check: ConnectionCheck, clock: Clock, key: string) {
    this.#driver = driver;
    this.#check = check;
    this.#clock = clock;
    this.#key = key;
  }

  start(onReply: () => void): void {
    this.#timer = setInterval(() => this.#tick(onReply), INTERVAL_MS).unref();
  }

  stop(): void {
    clearInterval(this.#timer);
    this.#attempt = undefined;
  }

  #tick(onReply: () => void): void {
    const { connection } = this.#driver;
    const now = this.#clock.now();
    if (this.#attempt !== undefined && this.#attempt.connection === connection) {
      if (now - this.#attempt.since < PATIENCE_MS) return;
      this.#attempt = undefined;
      this.#driver.leaveSilentServer();
      return;
    }
    const attempt = { connection, since: now };
    this.#attempt = attempt;
    if (connection === undefined) return;
    this.#probe().then(
      (isUp) => isUp && onReply(),
      () => {
        if (this.#attempt === attempt) this.#attempt = undefined;
      },
    );
  }

  async #probe(): Promise<boolean> {
    if (!this.#check.hasPassed) await this.#check.run(this.#key);
    if (!this.#check.hasPassed) return false;
    await this.#driver.send(PROBE.inFull([this.#key], []));
    return true;
  }
}
