// needs: redis
import { setTimeout as sleep } from 'node:timers/promises';
import { inspect } from 'node:util';
import slotOf from 'cluster-key-slot';
import { createCache, StoreUnavailableError } from 'herdgate';
import { createClientPool } from 'redis';
import { describe, test, vi } from 'vitest';
import { Batcher } from '../../src/redis/batcher.js';
import { Replicas } from '../../src/redis/replicas.js';
import { Script } from '../../src/redis/script.js';
import { Subscriber } from '../../src/redis/subscriber.js';
import { startProxy } from '../support/proxy.js';
import { startCluster, startRedis, startSentinel } from '../support/redis.js';
import { freePort, until } from '../support/server.js';
import { GET, openLink, proxiedLink, SET, SOURCES, sourceOf, started } from './links.js';

vi.setConfig({ maxConcurrency: 10 });

const DELETE = new Script("return redis.call('DEL', KEYS[1])");
const whole = (error: unknown) => inspect(error, { depth: 10, showHidden: true });

describe.concurrent('a script that is sent again overtakes no later one', () => {
  test.for(SOURCES)('after NOSCRIPT, on %s', async (library, context) => {
    const { server, proxy, link } = await proxiedLink(context, library);
    await server.call('script', 'flush');
    proxy.blackHole();
    // Redis has lost the first script. The second brings its text, and so runs at once.
    const calls = [link.run(SET, ['k'], ['old']), link.run(DELETE, ['k'], [])];
    proxy.heal();
    await Promise.all(calls);
    context.expect(await server.call('get', 'k')).toBeNull();
  });

  test.for(SOURCES)('after a reconnect, on %s', async (library, context) => {
    const { server, proxy, link } = await proxiedLink(context, library);
    const lost = proxy.loseReplyTo((request) => request.includes('old'));
    const setting = link.run(SET, ['k'], ['old']);
    await lost;
    await Promise.all([setting, link.run(DELETE, ['k'], [])]);
    context.expect(await server.call('get', 'k')).toBeNull();
  });

  test("after a Cluster client's own retry", async (context) => {
    const { nodes, seeds } = await started(context, startCluster(1));
    const { link } = await openLink(context, 'ioredis', { seeds, retryDelayOnTryAgain: 300 });
    const SET_IF_READY = new Script(`
      if redis.call('INCR', KEYS[2]) == 1 then return redis.error_reply('TRYAGAIN as during a migration') end
      return redis.call('SET', KEYS[1], 'old')`);
    await Promise.all([link.run(SET_IF_READY, ['{k}', '{k}:tries'], []), link.run(DELETE, ['{k}'], [])]);
    context.expect(await nodes[0].call('mget', '{k}', '{k}:tries')).toEqual([null, '2']);
  });

  test("so a cache's confirmed invalidation holds", async (context) => {
    const server = await started(context, startRedis());
    const proxy = await started(context, startProxy(server.port));
    const cache = createCache({ redis: `redis://127.0.0.1:${proxy.port}`, namespace: 'app', storeTimeoutMs: 20_000 });
    context.onTestFinished(() => cache.close());
    await cache.set('k', 'first');
    await cache.invalidate('other');
    await server.call('script', 'flush');
    // Another process has Redis learn every script again, but the one that stores a value.
    const other = createCache({ redis: server.url, namespace: 'app', storeTimeoutMs: 20_000 });
    await other.ready();
    await other.invalidate('other');
    await other.close();
    const held = new Promise<{ resume(): void }>((resolve) => {
      proxy.onData = (_, chunk, connection) => {
        if (!chunk.includes('"old"')) return;
        connection.hold();
        resolve(connection);
      };
    });
    const setting = cache.set('k', 'old');
    const connection = await held;
    proxy.onData = (_, chunk) => chunk.includes('{app:k}:e') && setImmediate(connection.resume);
    await Promise.all([setting, cache.invalidate('k')]);
    context.expect(await server.call('get', 'hg:{app:k}:e')).toBeNull();
  });
});

describe.concurrent.each(SOURCES)('on %s, Redis is unavailable with the cause', (library) => {
  const user = 'user app on >hunter2 ~* +@all -select';

  test.concurrent.for([
    { fault: 'a database out of range', url: (port) => `127.0.0.1:${port}/99`, cause: /DB index is out of range/ },
    { fault: 'a database that the ACL denies', url: (port) => `app:hunter2@127.0.0.1:${port}/3`, cause: /NOPERM/ },
    { fault: 'a wrong password', url: (port) => `app:hunter3@127.0.0.1:${port}`, cause: /WRONGPASS/ },
    { fault: 'a wrong port', url: (_, closed) => `app:hunter2@localhost:${closed}`, cause: /ECONNREFUSED/ },
  ])('for $fault', async ({ url, cause }, context) => {
    const server = await started(context, startRedis([user]));
    const target = { url: `redis://${url(server.port, await freePort())}` };
    const { link, source, causes } = await openLink(context, library, target, { timeoutMs: 1000 });
    // The app's client has settled in database 0 before the link sends anything.
    if (source.status && target.url.endsWith('/3')) await until(() => source.status === 'ready');
    const error = await link.run(SET, ['k'], ['value']).catch((error) => error);
    context.expect(error).toBeInstanceOf(StoreUnavailableError);
    context.expect(causes.map(({ message }) => message)).toEqual([context.expect.stringMatching(cause)]);
    context.expect(whole([error, causes])).not.toContain('hunter');
    context.expect([link.isDown, await server.call('dbsize')]).toEqual([true, 0]);
  });
});

describe.concurrent('a link', () => {
  test('uses its database once the ACL allows that', async (context) => {
    const server = await started(context, startRedis(['user app on >secret ~* +@all -select']));
    const { link, events } = await openLink(context, 'url', { url: `redis://app:secret@127.0.0.1:${server.port}/3` });
    await context.expect(link.run(SET, ['k'], [1])).rejects.toThrow(/did not select database 3.*\+select/);
    await server.call('acl', 'setuser', 'app', '+select');
    await context.expect.poll(() => events).toEqual(['down', 'up']);
    await link.run(SET, ['k'], [1]);
    context.expect(await server.call('info', 'keyspace')).toMatch(/Keyspace\s+db3:keys=1,[^\n]+\s+$/);
  });

  test('without a password that Redis wants is down, and says so', async (context) => {
    const server = await started(context, startRedis());
    await server.call('config', 'set', 'requirepass', 'secret');
    const { link, causes } = await openLink(context, 'url', { url: server.url });
    await context.expect(link.run(GET, ['k'], [])).rejects.toThrow(/NOAUTH/);
    context.expect(causes).toHaveLength(1);
  });

  test.for(SOURCES)('puts no key or value in an error, on %s', async (library, context) => {
    const server = await started(context, startRedis(['rename-command evalsha ""']));
    const { link } = await openLink(context, library, { url: server.url });
    await link.run(SET, ['k'], [1]);
    const error = await link.run(SET, ['private-key'], ['private-value']).catch((error) => error);
    context.expect(error.message).toMatch(/ERR unknown command/);
    context.expect(whole(error)).not.toContain('private');
  });

  test.for(SOURCES)('hears that a connection is back while it is idle, on %s', async (library, context) => {
    const onReconnect = vi.fn();
    const { proxy } = await proxiedLink(context, library, { onReconnect });
    onReconnect.mockClear();
    for (const connection of proxy.connections) connection.cut();
    await context.expect.poll(() => onReconnect).toHaveBeenCalled();
  });

  test.for(SOURCES)('follows its address to a new master, on %s', async (library, context) => {
    const { server, proxy, link } = await proxiedLink(context, library);
    const successor = await started(context, startRedis());
    proxy.targetPort = successor.port;
    await server.call('replicaof', '127.0.0.1', successor.port);
    await context.expect(link.run(SET, ['k'], ['second'])).rejects.toThrow(/READONLY/);
    await until(() => link.run(SET, ['k'], ['third']), 10_000);
    context.expect(await successor.call('get', 'k')).toBe('third');
  });

  test.for(['ioredis', 'redis'])(
    'follows a frozen Cluster master to its successor, on %s',
    async (library, context) => {
      const { nodes, seeds } = await started(context, startCluster(2));
      const { link } = await openLink(context, library, { seeds }, { timeoutMs: 500 });
      const [frozen, successor] = nodes;
      await until(() => link.run(SET, ['b'], ['first']));
      frozen.freeze();
      await context.expect(link.run(SET, ['b'], ['second'])).rejects.toThrow(/did not answer/);
      await successor.call('config', 'set', 'cluster-require-full-coverage', 'no', 'cluster-node-timeout', 60_000);
      await successor.call('cluster', 'setslot', slotOf('b'), 'node', String(await successor.call('cluster', 'myid')));
      await until(() => link.run(SET, ['b'], ['third']), 20_000);
      context.expect(await successor.call('get', 'b')).toBe('third');
    },
  );

  test.for(['ioredis', 'redis'])("asks a key's own Cluster node for its replicas, on %s", async (library, context) => {
    const { nodes, seeds } = await started(context, startCluster(2));
    const { link } = await openLink(context, library, { seeds });
    await link.run(SET, ['a'], [1]);
    await context.expect(new Replicas(link, 1, 20).confirm('a')).rejects.toThrow(/0 of 1 replicas confirmed/);
    const stats = await Promise.all(nodes.map((node) => node.call('info', 'commandstats')));
    context.expect(stats.map((text) => String(text).includes('cmdstat_wait'))).toEqual([false, true]);
  });

  test("refuses another database than 0 on node-redis's Sentinel client", async (context) => {
    const { options } = await started(context, startSentinel());
    const { link } = await openLink(context, 'redis', { ...options, nodeClientOptions: { database: 2 } });
    await context.expect(link.run(SET, ['k'], [1])).rejects.toThrow(/only database 0/);
  });

  test.for(['ioredis', 'redis'])(
    "shares its listeners on the app's %s client, and takes them off",
    async (library, context) => {
      const server = await started(context, startRedis());
      const redis = await sourceOf(context, library, { port: server.port });
      await redis.ping();
      const count = () => redis.eventNames().reduce((sum, event) => sum + redis.listenerCount(event), 0);
      const before = count();
      const caches = Array.from({ length: 20 }, () => createCache({ redis, namespace: 'app' }));
      context.expect(count()).toBe(before + 2);
      await Promise.all(caches.map((cache) => cache.close()));
      context.expect(count()).toBe(before);
    },
  );

  test('says so when the app has not connected its node-redis client', async (context) => {
    const { createClient } = await import('redis');
    const cache = createCache({ redis: createClient(), namespace: 'app', logger: false });
    context.onTestFinished(() => cache.close());
    await context.expect(cache.ready()).rejects.toThrow(/await client\.connect\(\)/);
  });

  test.for([
    ['redis://127.0.0.1:1/cache', /database that is not a number/],
    ['redis://:50%@127.0.0.1:1', /encodeURIComponent/],
    ['http://127.0.0.1:1', /must be a URL such as/],
    [createClientPool(), /is a pool/],
  ])('is refused at start-up for what it cannot serve (%#)', ([redis, message], context) => {
    context.expect(() => createCache({ redis, namespace: 'app' })).toThrow(message);
  });
});

describe.concurrent.each(['url', 'ioredis', 'redis'])('with patienceMs, on %s', (library) => {
  test.concurrent('a pause is only slow, and its commands are answered', async (context) => {
    const { proxy, link, events } = await proxiedLink(context, library, { timeoutMs: 200, patienceMs: 30_000 });
    proxy.blackHole();
    const early = link.run(SET, ['k'], ['early']);
    await until(() => link.isSlow);
    const late = link.run(GET, ['k'], []);
    await sleep(500);
    proxy.heal();
    context.expect(await Promise.all([early, late])).toEqual(['set', 'early']);
    context.expect([events, link.isSlow]).toEqual([['slow', 'not slow'], false]);
  });

  test.concurrent('a longer silence is an outage, and the commands fail before the slowness ends', async (context) => {
    const { proxy, link, events } = await proxiedLink(context, library, { timeoutMs: 200, patienceMs: 1000 });
    proxy.blackHole();
    await link.run(GET, ['k'], []).catch(({ message }) => events.push(message.slice(0, 32)));
    await until(() => !link.isSlow);
    context.expect(events).toEqual(['slow', 'down', 'Redis did not answer for 1000 ms', 'not slow']);
  });

  test.concurrent('a closed connection fails after the timeout', async (context) => {
    const { proxy, link, events } = await proxiedLink(context, library, { timeoutMs: 500, patienceMs: 30_000 });
    await proxy.stop();
    await context.expect(link.run(GET, ['k'], [])).rejects.toThrow(/for 500 ms/);
    context.expect(events).toEqual(['down']);
  });

  test.concurrent('a large value may take longer to send', async (context) => {
    const { proxy, link, events } = await proxiedLink(context, library, { timeoutMs: 200, patienceMs: 500 });
    proxy.blackHole();
    const setting = link.run(SET, ['k'], ['x'.repeat(4_000_000)]);
    await sleep(1200);
    proxy.heal();
    context.expect(await setting).toBe('set');
    context.expect(events).not.toContain('down');
  });
});

test.concurrent.for(['ioredis', 'redis'])(
  'a frozen Cluster node is slow for its own keys, on %s',
  async (library, context) => {
    const { nodes, seeds } = await started(context, startCluster(2));
    const { link } = await openLink(context, library, { seeds }, { timeoutMs: 200, patienceMs: 30_000 });
    // `b` is on the first node, and `a` on the second.
    for (const key of ['a', 'b', 'a', 'b']) await until(() => link.run(SET, [key], [key]));
    nodes[0].freeze();
    const reading = link.run(GET, ['b'], []);
    await until(() => link.isSlowFor('b'));
    context.expect([await link.run(GET, ['a'], []), link.isSlowFor('a'), link.isSlow]).toEqual(['a', false, true]);
    nodes[0].thaw();
    context.expect(await reading).toBe('b');
  },
);

test.concurrent.for(SOURCES)(
  'a subscription that is closed while it connects leaves no socket, on %s',
  async (library, context) => {
    const { proxy, link } = await proxiedLink(context, library);
    const subscription = link.driver.subscribe(['news'], { onMessage() {}, onEnd() {} });
    subscription.confirmed.catch(() => {});
    subscription.close();
    await sleep(200);
    await context.expect.poll(() => proxy.connections.size).toBe(1);
  },
);

describe.concurrent('a batcher', () => {
  test('sends concurrent requests in few commands, from the very first', async (context) => {
    const server = await started(context, startRedis());
    const { link } = await openLink(context, 'url', { url: server.url });
    const ECHO = new Script('return KEYS');
    const sent: [number, boolean][] = [];
    const batcher = new Batcher<string, string>(link, {
      keyOf: (key) => key,
      send(keys) {
        sent.push([keys.length, link.isSharded]);
        return link.run(ECHO, keys, []);
      },
    });
    const keys = Array.from({ length: 100 }, (_, index) => `{${index}}`);
    context.expect(await Promise.all(keys.map((key) => batcher.add(key)))).toEqual(keys);
    context.expect(sent).toEqual([
      [64, false],
      [36, false],
    ]);
  });
});

describe.concurrent.each(['url', 'redis'])('a subscriber on %s', (library) => {
  async function listen(context) {
    const opened = await proxiedLink(context, library);
    const heard: string[] = [];
    const subscriber = new Subscriber(opened.link, 'news', {
      onMessage: (message) => heard.push(message),
      onLive: () => heard.push('live'),
      onLost: () => heard.push('lost'),
    });
    context.onTestFinished(() => subscriber.close());
    context.expect(await subscriber.caughtUp(['k'])).toBe(false);
    await until(() => heard.includes('live'));
    const connection = [...opened.proxy.connections].findLast(({ opening }) => /subscribe/i.test(opening));
    return { ...opened, subscriber, heard, connection };
  }

  test.concurrent('stays live by its heartbeat, and finds a connection that is silently dead', async (context) => {
    const { subscriber, heard, connection } = await listen(context);
    const since = subscriber.heardAt;
    await until(() => subscriber.heardAt > since + 500);
    context.expect(heard).toEqual(['live']);
    connection.hold();
    await context.expect.poll(() => heard).toEqual(['live', 'lost', 'live']);
  });

  test.concurrent('has caught up only when earlier messages have arrived, and not if it is lost', async (context) => {
    const { server, subscriber, heard, connection } = await listen(context);
    connection.hold();
    await server.call('publish', 'news', 'earlier');
    const catching = subscriber.caughtUp(['a', 'b']);
    context.expect(subscriber.caughtUp(['c'])).toBe(catching);
    context.expect(await Promise.race([catching, sleep(100, 'waiting')])).toBe('waiting');
    connection.resume();
    context.expect([await catching, heard]).toEqual([true, ['live', 'earlier']]);

    connection.hold();
    const lost = subscriber.caughtUp(['a']);
    connection.cut();
    context.expect(await lost).toBe(false);
  });
});

test.concurrent.for(['ioredis', 'redis'])(
  'a Cluster subscriber on %s catches up with each node',
  async (library, context) => {
    const { nodes, seeds } = await started(context, startCluster(2));
    const { link } = await openLink(context, library, { seeds });
    const subscriber = new Subscriber(link, 'news', { onMessage() {}, onLive() {}, onLost() {} });
    context.onTestFinished(() => subscriber.close());
    await until(() => subscriber.liveSince !== undefined);
    context.expect(await subscriber.caughtUp(['a', 'b', 'c', 'd'])).toBe(true);
    for (const node of nodes) context.expect(await node.call('info', 'commandstats')).toContain('cmdstat_publish');
  },
);
