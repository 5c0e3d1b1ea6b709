import { ChurnMap } from '../base/churn-map.js';
import { hasCode } from './errors.js';

/** Sends a script, with its text if `inFull`. */
export type Attempt = (inFull: boolean) => Promise<unknown>;

interface Entry {
  attempt: Attempt;
  inFull: boolean;
  resolve(reply: unknown): void;
  reject(error: unknown): void;
}

/** The scripts of one group that have no result yet. */
interface Line {
  readonly group: string;
  /** In the order of their calls. */
  readonly entries: Entry[];
  /** How many of them are out. The others wait to be sent, or to be sent again. */
  inFlight: number;
}

/**
 * Has scripts that may share a key take effect in the order of their calls. The race:
 * 1. A `set` goes out, and then an `invalidate` of the same key.
 * 2. Redis answers the `set` with NOSCRIPT, or a Cluster client holds it for a retry. Redis runs the `invalidate`.
 * 3. The `set` is sent again, and its old value would stay.
 * So a reply that comes ahead of an earlier script's result does not count. The line takes no more turns until all
 * that is out has come back, and then sends its scripts again, in order.
 */
export class CommandOrder {
  readonly #lines = new ChurnMap<Line>();

  run(group: string, attempt: Attempt): Promise<unknown> {
    return new Promise((resolve, reject) => {
      const line = this.#lines.get(group) ?? this.#open(group);
      const entry = { attempt, inFull: false, resolve, reject };
      if (line.entries.push(entry) === line.inFlight + 1) this.#send(line, entry);
    });
  }

  #open(group: string): Line {
    const line = { group, entries: [], inFlight: 0 };
    this.#lines.set(group, line);
    return line;
  }

  #send(line: Line, entry: Entry): void {
    const { entries } = line;
    line.inFlight++;
    entry.attempt(entry.inFull).then(
      (reply) => {
        if (entries[0] === entry) entries.shift()?.resolve(reply);
        this.#onReturn(line);
      },
      (error) => {
        if (!entry.inFull && hasCode(error, /^NOSCRIPT/)) entry.inFull = true;
        else entries.splice(entries.indexOf(entry), 1)[0]?.reject(error);
        this.#onReturn(line);
      },
    );
  }

  #onReturn(line: Line): void {
    if (--line.inFlight > 0) return;
    if (line.entries.length === 0) this.#lines.delete(line.group);
    for (const entry of line.entries) this.#send(line, entry);
  }
}
