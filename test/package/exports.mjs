// Prints the names that a subpath exports in each module system.
import { createRequire } from 'node:module';

const [subpath] = process.argv.slice(2);
const names = (module) => Object.keys(module).sort();
const required = createRequire(import.meta.url)(subpath);
console.log(JSON.stringify({ require: names(required), import: names(await import(subpath)) }));
