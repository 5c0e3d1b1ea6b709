// A flash sale in two parts. `strategies` compares ways to guard one stock (compare.ts). `shop` is a whole sale, with
// orders, payments and crashes (shop/sale.ts).
//
//   npm run example:flash-sale -- [--only strategies|shop] [--units 1000] [--work-ms 5] [--postgres URL] [--redis URL]
//
// It starts the servers that it is not given. With --redis the locks of the first part live there too.
import { parseArgs } from 'node:util';
import { startPostgres } from '../../test/support/postgres.js';
import { startRedis } from '../../test/support/redis.js';
import { compareStrategies } from './compare.js';
import { runSales } from './shop/sale.js';

const { values: args } = parseArgs({
  options: {
    only: { type: 'string' },
    units: { type: 'string', default: '1000' },
    'work-ms': { type: 'string', default: '5' },
    postgres: { type: 'string' },
    redis: { type: 'string' },
  },
});
const units = Number(args.units);
const workMs = Number(args['work-ms']);
if (!Number.isInteger(units) || units < 1) throw new Error(`--units must be a whole number from 1, not ${args.units}`);
if (!(workMs >= 0)) throw new Error(`--work-ms must be a number from 0, not ${args['work-ms']}`);
if (![undefined, 'strategies', 'shop'].includes(args.only)) {
  throw new Error(`--only must be strategies or shop, not ${args.only}`);
}

const servers: { stop(): Promise<void> }[] = [];

async function urlOf(starting: Promise<{ url: string; stop(): Promise<void> }>): Promise<string> {
  const server = await starting;
  servers.push(server);
  return server.url;
}

try {
  const postgres = args.postgres ?? (await urlOf(startPostgres({ durable: true })));
  if (args.only !== 'shop') await compareStrategies({ units, workMs, postgres, redis: args.redis });
  if (args.only !== 'strategies') {
    await runSales({ units, workMs, postgres, redis: args.redis ?? (await urlOf(startRedis())) });
  }
} finally {
  await Promise.all(servers.map((server) => server.stop()));
}
