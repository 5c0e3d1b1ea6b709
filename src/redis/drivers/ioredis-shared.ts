// What ioredis's Redis and Cluster have in common. Only types are imported: an app's client brings its own classes.
import type { Cluster, Command, Redis } from 'ioredis';
import { ignore } from '../../base/errors.js';
import type { DriverStatus, Inbox, Subscription, WireCommand } from '../driver.js';
import { ClientWatch } from './client-watch.js';

const AS_TEXT = { replyEncoding: 'utf8' } as const;

export function statusOf({ status }: Redis | Cluster): DriverStatus {
  if (status === 'ready') return status;
  if (status === 'end') return 'closed';
  return status === 'wait' || status === 'connecting' || status === 'connect' ? 'connecting' : 'reconnecting';
}

export const isReply = (error: Error): boolean => error.name === 'ReplyError';

export function connectIfLazy(client: Redis | Cluster): void {
  if (client.status === 'wait') client.connect().catch(ignore);
}

/** `attach` adds the listeners that only one kind of client needs. */
export function watchClient(
  client: Redis | Cluster,
  onConnection: () => void,
  attach?: (watch: ClientWatch) => void,
): ClientWatch {
  return ClientWatch.join(client, onConnection, (watch) => {
    watch.on('ready', () => watch.onConnection());
    watch.on('error', (error: Error) => {
      watch.lastError = error;
      // ioredis prints an error that has no listener. This listener must not take that away from the app.
      if (client.listenerCount('error') === 1) console.error('[ioredis] Unhandled error event:', error.stack);
    });
    attach?.(watch);
  });
}

const bulk = (text: string): string => `$${Buffer.byteLength(text)}\r\n${text}\r\n`;

/** A client has no reference to its version's `Command`. So one of its methods makes a command that nothing sends. */
export function commandClassOf(client: Redis | Cluster): typeof Command {
  const echo = client.echo as (this: unknown, text: string) => unknown;
  return echo.call({ options: {}, sendCommand: (command: Command) => command.constructor }, '') as typeof Command;
}

/**
 * The client's own methods flatten and scan their arguments, which for a batch costs more than writing them, and may
 * hold a command back to pipeline it.
 */
export function buildCommand(Class: typeof Command, keyPrefix: string, wire: WireCommand): Command {
  const { name, head, keys, args } = wire;
  const command = new Class(name, [], AS_TEXT);
  // Errors, debug lines and OpenTelemetry's spans show `command.args`. So the values are only in what is written.
  const shown = head.slice();
  for (const key of keys) shown.push(keyPrefix + key);
  command.args = shown;
  command.toWritable = () => {
    let text = `*${1 + shown.length + args.length}\r\n${bulk(name)}`;
    for (const argument of shown) text += bulk(argument);
    for (const argument of args) text += bulk(typeof argument === 'string' ? argument : String(argument));
    return text;
  };
  return command;
}

/** Subscribes on `twin`, a copy of the client that does not reconnect. */
export function subscribeOn(twin: Redis | Cluster, channels: string[], inbox: Inbox): Subscription {
  twin.on('error', ignore);
  twin.on('end', inbox.onEnd);
  twin.on('message', inbox.onMessage);
  return { confirmed: twin.subscribe(...channels), close: () => twin.disconnect() };
}
