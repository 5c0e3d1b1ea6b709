// `npm test`: installs missing servers, then lints, builds and runs every suite. Arguments go to vitest.
import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { run } from './run.js';
import { installServers, serverNames } from './servers.js';

/** A suite names its servers in a comment: `// needs: redis, postgres`. */
const needsOf = (suite: string): string[] =>
  readFileSync(suite, 'utf8')
    .match(/^\/\/ needs: (.+)$/m)?.[1]
    ?.split(', ') ?? [];

const missing: string[] = installServers(serverNames);
if (missing.length > 0 && process.env.CI) {
  console.error(`CI skips no suite, and these servers are missing: ${missing.join(', ')}.`);
  process.exit(1);
}
const skipped = readdirSync('test', { recursive: true, encoding: 'utf8' })
  .filter((file) => file.endsWith('.test.ts'))
  .map((file) => join('test', file))
  .filter((suite) => needsOf(suite).some((name) => missing.includes(name)));

run('npm', 'run', '--silent', 'lint');
run('npm', 'run', '--silent', 'build');
run('vitest', 'run', ...skipped.map((suite) => `--exclude=${suite}`), ...process.argv.slice(2));

if (skipped.length > 0) {
  console.log(`Skipped for lack of ${missing.join(', ')}:\n${skipped.map((suite) => `  ${suite}`).join('\n')}`);
}
