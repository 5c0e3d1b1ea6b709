/** The servers that a row can ask for. Each contender gets one of its own. */
export type ServerName = 'redis' | 'redis-delayed' | 'cluster';

/** What a contender's process is told when it starts. */
export interface Place {
  /** The loopback port of the row's server, or of one node of it. */
  port: number;
  /** Which of the contender's processes this is, from 0. */
  index: number;
}

/** One round, which all processes of a contender get at once. Round 0 warms up and is not counted. */
export interface Turn {
  round: number;
  durationMs: number;
}

/** What one process saw in one round. */
export type Sample = Record<string, number | number[]>;

/** Runs a round, and throws if a result is wrong. */
export type Round = (turn: Turn) => Promise<Sample>;

/** Sets up in a process of its own. */
export type Contender = (place: Place) => Promise<Round>;

/** Contenders by name. Of `name (this way)` and `name (that way)`, the better one stands for `name`. */
export type Contenders = Record<string, Contender>;

/** What a round changed in a single Redis. */
export interface RedisUse {
  /** Those that scripts call are included. */
  commands: number;
  bytes: number;
}

/** `ratio` is how many times better than the best rival herdgate must be. The others bound its own figure. */
export type Target = { ratio: number } | { atLeast: number } | { atMost: number };

/** One figure that a row reports. */
export interface Measure {
  /** Tells apart the figures of a row that has several. */
  name?: string;
  unit: string;
  better: 'higher' | 'lower';
  target?: Target;
  /** The figure of one round, from one sample per process. */
  of(samples: Sample[], redis: RedisUse): number;
}

export interface Row {
  name: string;
  work: string;
  server?: ServerName;
  /** Per contender. Default 1. */
  processes?: number;
  /** For rows whose rounds are long and of a fixed size. */
  maxRounds?: number;
  measures: Measure[];
  herdgate: Contender;
  /** The best of them is what the ratio compares with. */
  rivals?: Contenders;
  /** The least work that could do the job, without any of the promises. */
  floor?: Contenders;
  /** Listed for comparison only, because they do another job or are not the target's subject. */
  others?: Contenders;
}

export function contendersOf(row: Row): Contenders {
  return { herdgate: row.herdgate, ...row.rivals, ...row.floor, ...row.others };
}

/** Every process's values of one field. */
export function all(samples: Sample[], field: string): number[] {
  return samples.flatMap((sample) => sample[field] ?? []);
}

export function sum(samples: Sample[], field: string): number {
  return all(samples, field).reduce((total, value) => total + value, 0);
}

export function quantile(values: number[], share: number): number {
  const sorted = values.toSorted((a, b) => a - b);
  const at = (sorted.length - 1) * share;
  return ((sorted[Math.floor(at)] ?? Number.NaN) + (sorted[Math.ceil(at)] ?? Number.NaN)) / 2;
}

/** Operations a second, over all processes. */
export function rate(unit: string, target?: Target): Measure {
  return { unit, better: 'higher', target, of: (samples) => sum(samples, 'perSecond') };
}

/** A field of the samples, summed over the processes, of which less is better. */
export function cost(field: string, unit: string, target?: Target): Measure {
  return { name: field, unit, better: 'lower', target, of: (samples) => sum(samples, field) };
}
