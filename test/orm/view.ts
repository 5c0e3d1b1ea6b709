import { inspect } from 'node:util';

/** A query, and what a program would do with its result. `fields` picks what is public, where that is not all of it. */
export interface Case {
  load(): unknown;
  use?(value): unknown;
  fields?(value): unknown;
}

const show = (value) => inspect(value, { depth: null, maxArrayLength: null, customInspect: false });
const withBigInts = (_key, value) => (typeof value === 'bigint' ? `${value}n` : value);

/** All that a caller can see of a value, as text that another process can send. */
export async function view({ use = () => undefined, fields = (value) => value }: Case, value: unknown) {
  return {
    fields: show(fields(value)),
    json: JSON.stringify(fields(value), withBigInts),
    used: show(await use(value)),
  };
}
