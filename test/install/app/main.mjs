import { job } from './job.mjs';

job(process.env.REDIS_URL).then(console.log);
