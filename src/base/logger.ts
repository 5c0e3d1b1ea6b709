import type { Clock } from './clock.js';
import { invalidOption } from './options.js';

/** Where herdgate's warnings go. The console, pino and Nest's logger all fit. */
export interface Logger {
  warn(message: string): unknown;
}

const REPEAT_AFTER_MS = 60_000;
/** Past this many topics, a program that makes up names gets no further lines. */
const MAX_TOPICS = 1000;

/** Checks the `logger` option. */
export function checkLogger(value: unknown, name: string): Logger | false {
  if (value === false || typeof (value as Logger | null)?.warn === 'function') return value as Logger | false;
  throw invalidOption(name, 'false, or an object with a warn method such as console', value);
}

/** Writes rate-limited lines. A line must hold no key, value or password, since logs are kept and widely read. */
export class Log {
  readonly #logger: Logger | false;
  readonly #prefix: string;
  readonly #clock: Clock;
  readonly #quietUntil = new Map<string, number>();

  /** `source` names the cache or the locks in each line. */
  constructor(logger: Logger | false | undefined, source: string, clock: Clock) {
    this.#logger = logger ?? console;
    this.#prefix = `herdgate (${source}): `;
    this.#clock = clock;
  }

  /** For something that happened: at most one line a minute on a topic. */
  warn(topic: string, message: string): void {
    this.#write(topic, message, REPEAT_AFTER_MS);
  }

  /** For a mistake in the program: one line on a topic, ever. */
  once(topic: string, message: string): void {
    this.#write(topic, message, Number.POSITIVE_INFINITY);
  }

  #write(topic: string, message: string, quietMs: number): void {
    const now = this.#clock.now();
    const quietUntil = this.#quietUntil.get(topic);
    if (!this.#logger || (quietUntil === undefined ? this.#quietUntil.size >= MAX_TOPICS : now < quietUntil)) return;
    this.#quietUntil.set(topic, now + quietMs);
    try {
      this.#logger.warn(this.#prefix + message.replace(/[\r\n]+/g, ' '));
    } catch {
      // A broken logger must not break the call that it was to report on.
    }
  }
}
