import type { TestContext } from 'vitest';
import { systemClock } from '../../src/base/clock.js';
import { checkRedis } from '../../src/redis/client.js';
import { type LinkSettings, RedisLink } from '../../src/redis/link.js';
import { Script } from '../../src/redis/script.js';
import { connect, disconnect, type Target } from '../support/clients.js';
import { startProxy } from '../support/proxy.js';
import { startRedis } from '../support/redis.js';

/** A connection of herdgate's own, and an app's client from each library. */
export const SOURCES = ['url', 'ioredis', 'ioredis5', 'redis', 'redis5'];

export const SET = new Script("return redis.call('SET', KEYS[1], ARGV[1]) and 'set'");
export const GET = new Script("return redis.call('GET', KEYS[1])");

export async function started<Server extends { stop(): unknown }>(context: TestContext, starting: Promise<Server>) {
  const server = await starting;
  context.onTestFinished(async () => void (await server.stop()));
  return server;
}

/** What an app would pass as `redis`. */
export async function sourceOf(context: TestContext, library: string, target: Target) {
  if (library === 'url') return target.url;
  const client = await connect(target, { library, wait: false });
  context.onTestFinished(() => disconnect(client));
  return client;
}

/** A link that records what it reports. */
export async function openLink(context: TestContext, library: string, target: Target, more?: Partial<LinkSettings>) {
  const events: string[] = [];
  const causes: Error[] = [];
  const source = await sourceOf(context, library, target);
  const link = new RedisLink(checkRedis(source, 'redis'), {
    clock: systemClock,
    timeoutMs: 20_000,
    onChange(cause) {
      events.push(cause ? 'down' : 'up');
      if (cause) causes.push(cause);
    },
    onSlow: (isSlow) => events.push(isSlow ? 'slow' : 'not slow'),
    ...more,
  });
  context.onTestFinished(() => link.close());
  return { link, source, events, causes };
}

/** A link that has reached a server of its own through a proxy. */
export async function proxiedLink(context: TestContext, library: string, more?: Partial<LinkSettings>) {
  const server = await started(context, startRedis());
  const proxy = await started(context, startProxy(server.port));
  const opened = await openLink(context, library, { url: `redis://127.0.0.1:${proxy.port}` }, more);
  await context.expect.poll(() => opened.link.run(SET, ['k'], ['first'])).toBe('set');
  opened.events.length = 0;
  return { server, proxy, ...opened };
}
