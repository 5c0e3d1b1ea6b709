import { job } from '../../job.mjs';

export const dynamic = 'force-dynamic';

export const GET = async () => new Response(await job(process.env.REDIS_URL));
