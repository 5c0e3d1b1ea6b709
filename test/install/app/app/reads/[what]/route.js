// A shared route that reads its request through Next, behind code that has done so already.
import { createCache } from 'herdgate';
import { singleFlight } from 'herdgate/fetch';
import { cookies, headers } from 'next/headers';

export const dynamic = 'force-dynamic';

const cache = createCache({ redis: process.env.REDIS_URL, namespace: 'reads', storeTimeoutMs: 10_000, logger: false });
let runs = 0;

const READS = {
  cookies: async () => (await cookies()).get('user').value,
  headers: async () => (await headers()).get('x-user'),
  listed: async () => Object.fromEntries(await headers())['x-user'],
  request: (request) => request.cookies.get('user').value,
  language: async () => `${(await headers()).get('accept-language')} ${++runs}`,
  async set() {
    (await cookies()).set('token', `${++runs}`);
    return `${runs}`;
  },
};

const cached = singleFlight({ cache, scope: 'shared' }, async (request, { params }) => {
  return new Response(await READS[(await params).what](request));
});

export async function GET(request, context) {
  if (request.nextUrl.searchParams.has('authenticated')) await Promise.all([cookies(), headers()]);
  return cached(request, context);
}
