import { execFileSync } from 'node:child_process';
import { type Contender, cost, field, type Row } from '../harness/row.js';

/** Each round starts a new Node, in a folder from which it finds this build's herdgate. */
function importing(modules: string[]): Contender {
  const imports = modules.map((name) => `await import(${JSON.stringify(name)});`).join('');
  const script = `const start = performance.now(); ${imports} console.log(performance.now() - start)`;
  return async () => async () => {
    const cwd = new URL('.', import.meta.url);
    return { import: Number(execFileSync(process.execPath, ['--input-type=module', '--eval', script], { cwd })) };
  };
}

export const startUp: Row[] = [
  {
    name: 'import',
    work: 'The main entry point, in a new process',
    rounds: 7,
    measures: [cost('import', 'ms', { ratio: 1 })],
    ...field(importing, { herdgate: ['herdgate'], rivals: { bentocache: ['bentocache'] } }),
  },
  {
    name: 'import-with-redis',
    work: 'The same with ioredis, which bentocache imports through its Redis driver',
    measures: [cost('import', 'ms')],
    ...field(importing, {
      herdgate: ['herdgate', 'ioredis'],
      rivals: { bentocache: ['bentocache', 'bentocache/drivers/redis'] },
    }),
  },
];
