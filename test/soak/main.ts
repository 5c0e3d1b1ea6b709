// `npm run soak`, or `npm run soak -- 600` for another number of seconds.
import { soak } from './soak.js';

const seconds = Number(process.argv[2] ?? 180);
if (!(seconds >= 10 && seconds <= 900)) {
  console.error('Usage: npm run soak -- [seconds, from 10 to 900; default 180]');
  process.exit(2);
}
// Exiting also ends the servers and the workers.
process.once('SIGINT', () => process.exit(130));

const { problems, ...figures } = await soak({ durationMs: seconds * 1000, maxFaultMs: 2800, log: console.log });
console.log(figures);
for (const problem of problems.slice(0, 20)) console.error(problem);
console.log(`${problems.length} problems`);
process.exitCode = problems.length === 0 ? 0 : 1;
