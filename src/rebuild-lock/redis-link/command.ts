import { Command } from 'ioredis';
import type { Client } from './client.js';

export type Argument = string | number;

const AS_TEXT = { replyEncoding: 'utf8' } as const;

/**
 * Sends `name head… keys… rest…`, with the client's `keyPrefix` before each key. The client's own methods flatten and
 * scan their arguments, which for a batch costs more than writing them, and may hold a command back to pipeline it.
 */
export function sendCommand(
  client: Client,
  name: string,
  head: string[],
  keys: string[],
  rest: Argument[],
): Promise<unknown> {
  const { keyPrefix = '' } = client.options;
  const command = new Command(name, [], AS_TEXT);
  command.args = head;
  for (const key of keys) head.push(keyPrefix + key);
  for (const argument of rest) head.push(typeof argument === 'string' ? argument : String(argument));
  client.sendCommand(command);
  return command.promise;
}
