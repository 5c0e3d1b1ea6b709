/** The servers that a row can ask for. Each contender gets one of its own. */
export type ServerName =
  | 'redis'
  | 'redis-and-postgres'
  | 'redis-fsync'
  | 'redis-delayed'
  | 'cluster'
  | 'sharded'
  | 'redlock'
  | 'postgres'
  | 'mariadb'
  | 'zookeeper'
  | 'etcd';

/** What a contender's process is told when it starts. */
export interface Place {
  /** The loopback ports of the server's nodes. */
  ports: number[];
  /** The first of them. */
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
  /** The contender that the ratio compares with, in place of the best rival. */
  against?: string;
  /** The figure of one round, from one sample per process. */
  of(samples: Sample[], redis: RedisUse): number;
}

/** A storm's sizes and times, by name. */
export type Shape = Record<string, number>;

/** In a storm each round has new processes and servers, and there is no warm-up. */
export interface StormSetup {
  shape: Shape;
  /** The peers run at the same time, where their figures are the database's doing and not the CPU's. */
  arePeersTogether: boolean;
}

export interface Row {
  name: string;
  work: string;
  server?: ServerName;
  /** Per contender. Default 1. */
  processes?: number;
  /** Counted rounds, unless `--rounds` is given. Default 3. */
  rounds?: number;
  /** For rows whose rounds are long and of a fixed size. */
  maxRounds?: number;
  /** For a server that needs longer than usual to reach its speed. */
  warmUpMs?: number;
  storm?: StormSetup;
  measures: Measure[];
  herdgate: Contender;
  /** The best of them is what the ratio compares with. */
  rivals?: Contenders;
  /** The least work that could do the job, without any of the promises. */
  floor?: Contenders;
  /** Listed for comparison only, because they do another job or are not the target's subject. */
  others?: Contenders;
}

export type GroupedRow = Row & { group: string; title: string };

type Role = 'rivals' | 'floor' | 'others';

/** Gives a row's contenders one and the same workload. */
export function field<Subject>(
  workload: (subject: Subject) => Contender,
  subjects: { herdgate: NoInfer<Subject> } & { [Each in Role]?: Record<string, NoInfer<Subject>> },
): Pick<Row, 'herdgate' | Role> {
  const each = (role: Role): Contenders =>
    Object.fromEntries(Object.entries(subjects[role] ?? {}).map(([name, subject]) => [name, workload(subject)]));
  return {
    herdgate: workload(subjects.herdgate),
    rivals: each('rivals'),
    floor: each('floor'),
    others: each('others'),
  };
}

/** A contender's name without its configuration. */
export const familyOf = (name: string): string => name.replace(/ \(.*/, '');

export function contendersOf(row: Row): Contenders {
  return { herdgate: row.herdgate, ...row.rivals, ...row.floor, ...row.others };
}

/** Every process's values under one key. */
export function all(samples: Sample[], key: string): number[] {
  return samples.flatMap((sample) => sample[key] ?? []);
}

export function sum(samples: Sample[], key: string): number {
  return all(samples, key).reduce((total, value) => total + value, 0);
}

export function quantile(values: number[], share: number): number {
  const sorted = values.toSorted((a, b) => a - b);
  const at = (sorted.length - 1) * share;
  return ((sorted[Math.floor(at)] ?? Number.NaN) + (sorted[Math.ceil(at)] ?? Number.NaN)) / 2;
}

/** A wrapper must cost less than twice the direct call. */
export const WRAPPER: Target = { ratio: 0.5 };

/** Operations a second, over all processes. */
export const perSecond = (samples: Sample[]): number => sum(samples, 'perSecond');

export function rate(unit: string, target?: Target): Measure {
  return { unit, better: 'higher', target, of: perSecond };
}

export const rateAgainst = (against: string, unit: string, target?: Target): Measure => ({
  ...rate(unit, target),
  against,
});

/** A figure of the samples, summed over the processes, of which less is better. */
export function cost(key: string, unit: string, target?: Target): Measure {
  return { name: key, unit, better: 'lower', target, of: (samples) => sum(samples, key) };
}
