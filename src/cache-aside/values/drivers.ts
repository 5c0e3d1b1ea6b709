// What pg, postgres.js and mysql2 return. None of them is imported, so their values are known by their members, and come
// back as objects with the same public ones. What ties a result to its connection, such as parsers, is left out.
import type { Any, Kind } from './kind.js';

/** An object's fields, but for functions and those that an underscore marks as the driver's own. */
function publicFields(object: object): Record<string, unknown> {
  return Object.fromEntries(
    Object.entries(object).filter(([name, field]) => !name.startsWith('_') && typeof field !== 'function'),
  );
}

/** Before version 2.3, mysql2 gives each row one of these classes, which have no methods. */
function isMysqlRow(row: object): boolean {
  const prototype = Object.getPrototypeOf(row);
  return /^(Text|Binary)Row$/.test(prototype.constructor?.name) && Reflect.ownKeys(prototype).length === 1;
}

/** How to turn each of them into a plain object. */
const PLAIN: [covers: (value: Any) => boolean, toPlain: (value: Any) => object][] = [
  [isMysqlRow, (row) => ({ ...row })],
  // mysql2's answer to a write
  [(header) => 'affectedRows' in header && 'serverStatus' in header, publicFields],
  // mysql2 reads a column's names from its packet on demand.
  [
    (column) => '_orgTableStart' in column,
    (column) => ({ ...publicFields(column), ...pick(column, 'catalog', 'schema', 'table', 'orgTable', 'orgName') }),
  ],
  // pg's result, and its description of a column
  [(result) => 'addCommandComplete' in result && 'rows' in result, publicFields],
  [(field) => 'dataTypeID' in field && 'columnID' in field, publicFields],
];

const pick = (object: Any, ...names: string[]): object => Object.fromEntries(names.map((name) => [name, object[name]]));
const toPlainOf = (value: object) => PLAIN.find(([covers]) => covers(value))?.[1];

const record: Kind = {
  tag: 'record',
  covers: (value) => toPlainOf(value) !== undefined,
  encode: (value) => toPlainOf(value)?.(value),
  decode: (fields) => fields,
};

/** The array that postgres.js returns. As there, the facts about the query are not among its enumerable fields. */
class Result extends Array {
  #facts: Any;

  static withFacts(rows: unknown[], facts: object): Result {
    const result = new Result();
    for (const row of rows) result.push(row);
    result.#facts = facts;
    return result;
  }

  static override get [Symbol.species](): ArrayConstructor {
    return Array;
  }

  get count(): number | null {
    return this.#facts.count;
  }

  get command(): string | null {
    return this.#facts.command;
  }

  get columns(): object[] | null {
    return this.#facts.columns;
  }

  get statement(): object | null {
    return this.#facts.statement && { ...this.#facts.statement, columns: this.columns ?? [] };
  }
}

const result: Kind = {
  tag: 'Result',
  covers: (value) => Array.isArray(value) && 'command' in value && 'statement' in value,
  // Not its `state`, which holds the secret that cancels the connection's queries.
  encode: (rows) => {
    const { count, command, columns, statement } = rows;
    const facts = { count, command, columns: columns && Array.from(columns, publicFields) };
    return { rows: [...rows], ...facts, statement: statement && pick(statement, 'name', 'string', 'types') };
  },
  decode: ({ rows, ...facts }) => Result.withFacts(rows, facts),
};

const UNITS = ['years', 'months', 'days', 'hours', 'minutes', 'seconds'] as const;
type Unit = (typeof UNITS)[number];

/** pg's value for an `interval` column. It has only the fields that are not zero. */
class PostgresInterval {
  toPostgres(this: Any): string {
    const units = UNITS.toReversed().filter((unit) => Object.hasOwn(this, unit));
    if (this.milliseconds && !units.includes('seconds')) units.push('seconds');
    return units.map((unit) => `${amountOf(this, unit).replace(/\.$/, '')} ${unit}`).join(' ') || '0';
  }

  toISOString(): string {
    const [years, months, days, hours, minutes, seconds] = UNITS.map((unit) => amountOf(this, unit));
    return `P${years}Y${months}M${days}DT${hours}H${minutes}M${seconds}S`;
  }

  toISO(): string {
    return this.toISOString();
  }
}

function amountOf(interval: Any, unit: Unit): string {
  const amount = interval[unit] ?? 0;
  if (unit !== 'seconds' || !interval.milliseconds) return String(amount);
  return (amount + interval.milliseconds / 1000).toFixed(6).replace(/0+$/, '');
}

const interval: Kind = {
  tag: 'interval',
  // Later versions of postgres-interval, which an app can choose, have more methods. Their class has to be listed.
  covers: (value) => 'toPostgres' in value && 'toISO' in value && !('toISOStringShort' in value),
  encode: (value) => ({ ...value }),
  decode: (fields) => Object.assign(new PostgresInterval(), fields),
};

export const DRIVER_KINDS = [interval, result, record];
