// Sets up the real instrumentation before any client is loaded, as an app does. Prints the spans of a cache's calls.
const { IORedisInstrumentation } = require('@opentelemetry/instrumentation-ioredis');
const { RedisInstrumentation } = require('@opentelemetry/instrumentation-redis');
const { InMemorySpanExporter, NodeTracerProvider, SimpleSpanProcessor } = require('@opentelemetry/sdk-trace-node');
const { subscribe } = require('node:diagnostics_channel');

const exporter = new InMemorySpanExporter();
const provider = new NodeTracerProvider({ spanProcessors: [new SimpleSpanProcessor(exporter)] });
provider.register();
for (const each of [new IORedisInstrumentation(), new RedisInstrumentation()]) each.setTracerProvider(provider);
const traced = [];
for (const name of ['ioredis', 'node-redis'])
  subscribe(`tracing:${name}:command:start`, ({ args }) => traced.push(args));

async function main(url) {
  const { createCache } = await import('herdgate');
  const isLoaded = () => Object.keys(require.cache).some((file) => /node_modules.ioredis.built/.test(file));
  const nodeRedis = await require('redis').createClient({ url }).connect();
  const report = {};

  async function use(name, redis) {
    exporter.reset();
    const cache = createCache({ redis, namespace: name, storeTimeoutMs: 20_000 });
    await provider.getTracer('app').startActiveSpan('request', async () => {
      await cache.getOrRebuild('loaded', () => 'private value');
      await cache.set('set', 'private value');
    });
    await cache.close();
    const spans = exporter.getFinishedSpans().map(({ attributes, events }) => ({ attributes, events }));
    report[name] = { spans: JSON.stringify(spans), traced: JSON.stringify(traced.splice(0)), hasIoredis: isLoaded() };
  }

  await use('node-redis', nodeRedis);
  nodeRedis.destroy();
  const ioredis = new (require('ioredis').Redis)(url);
  await use('ioredis', ioredis);
  ioredis.disconnect();
  await use('url', url);
  console.log(JSON.stringify(report));
}

main(process.argv[2]);
