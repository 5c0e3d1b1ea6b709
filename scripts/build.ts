// Builds dist/esm and dist/cjs. Arguments go to tsc: `prepare` gives --noCheck, so no type error can fail `npm ci`.
import { rmSync, writeFileSync } from 'node:fs';
import { bundle } from './bundle.js';
import { run } from './run.js';

const tsc = ['-p', 'tsconfig.build.json', ...process.argv.slice(2)];
const commonJs = ['--module', 'commonjs', '--moduleResolution', 'bundler', '--outDir', 'dist/cjs'];

rmSync('dist', { recursive: true, force: true });
run('tsc', ...tsc);
await bundle(process.cwd());
run('tsc', ...tsc, ...commonJs);
writeFileSync('dist/cjs/package.json', '{ "type": "commonjs", "sideEffects": false }\n');
