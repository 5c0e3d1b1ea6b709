import { createHash } from 'node:crypto';
import type { Client } from './client.js';
import { type Argument, sendCommand } from './command.js';

export type { Argument };

/** A Lua script. It must be safe to run twice: ioredis sends a command again when a reconnect lost its reply. */
export class Script {
  readonly #lua: string;
  readonly #sha: string;

  constructor(lua: string) {
    this.#lua = lua;
    this.#sha = createHash('sha1').update(lua).digest('hex');
  }

  run(client: Client, keys: string[], args: Argument[]): Promise<unknown> {
    return sendCommand(client, 'evalsha', [this.#sha, String(keys.length)], keys, args).catch((error: Error) => {
      if (!error.message.startsWith('NOSCRIPT')) throw error;
      return sendCommand(client, 'eval', [this.#lua, String(keys.length)], keys, args);
    });
  }
}
