import { createHash } from 'node:crypto';
import type { Argument, WireCommand } from './driver.js';

export type { Argument };

/** A Lua script. It must be safe to run twice: it is sent again when its reply was lost, or came out of order. */
export class Script {
  readonly #lua: string;
  readonly #sha: string;

  constructor(lua: string) {
    this.#lua = lua;
    this.#sha = createHash('sha1').update(lua).digest('hex');
  }

  /** The command with the script's text, which works on any server. */
  inFull(keys: string[], args: Argument[]): WireCommand {
    return { name: 'eval', head: [this.#lua, String(keys.length)], keys, args };
  }

  /** The shorter command, for a server that has run the script before. If it has not, it answers NOSCRIPT. */
  byHash(keys: string[], args: Argument[]): WireCommand {
    return { name: 'evalsha', head: [this.#sha, String(keys.length)], keys, args };
  }
}
