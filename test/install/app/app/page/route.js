import { createCache } from 'herdgate';
import { singleFlight } from 'herdgate/fetch';

export const dynamic = 'force-dynamic';

const cache = createCache({ redis: process.env.REDIS_URL, namespace: 'next', storeTimeoutMs: 10_000 });
let runs = 0;

export const GET = singleFlight({ cache, scope: 'shared' }, async () => new Response(`run ${++runs}`));
