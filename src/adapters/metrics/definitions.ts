/** What a metric is called and means, whichever client reports it. */
export interface Definition {
  name: string;
  help: string;
  labels: readonly string[];
}

/** A counter or gauge. It is kept in plain numbers, and read when the client collects. */
export interface Polled extends Definition {
  type: 'counter' | 'gauge';
  /** How the values of several caches or processes combine. */
  merge: 'sum' | 'min' | 'max';
}

/** The label values of one series. */
export type Labels = Record<string, string>;

/** Takes one series' present value. */
export type Report = (value: number, labels: Labels) => void;

/** Takes one duration of one series. */
export type Observe = (seconds: number) => void;

/** The part that differs between metrics clients. */
export interface Client {
  /** Creates a metric that calls `read` on each collection. */
  poll(definition: Polled, read: (report: Report) => void): void;
  /** Creates a histogram over `BUCKETS`, and returns a function that opens one series of it. */
  histogram(definition: Definition): (labels: Labels) => Observe;
}

/** In seconds: from a lock on a local Redis to twice the default load timeout. */
export const BUCKETS = [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60];

/** Every metric has the label `namespace`, before those given here. */
const define = (name: string, help: string, labels: string[]): Definition => ({
  name: `herdgate_${name}`,
  help,
  labels: ['namespace', ...labels],
});

function counter(name: string, help: string, ...labels: string[]): Polled {
  return { ...define(`${name}_total`, help, labels), type: 'counter', merge: 'sum' };
}

function gauge(name: string, help: string, merge: Polled['merge'] = 'sum', ...labels: string[]): Polled {
  return { ...define(name, help, labels), type: 'gauge', merge };
}

const histogram = (name: string, help: string): Definition => define(`${name}_seconds`, help, ['name']);

/** The metrics of a cache. */
export const CACHE = {
  calls: counter('cache_calls', 'Calls that got a value, by where it came from.', 'name', 'source'),
  loads: counter('cache_loads', 'Loader runs, by how they ended. A batch is one load.', 'name', 'outcome'),
  waits: counter('cache_waits', "Waits for another caller's load, by how they ended.", 'name', 'outcome'),
  refusedCommits: counter('cache_refused_commits', 'Loaded values that a write or a takeover overruled.', 'name'),
  storeErrors: counter('cache_store_errors', 'Times that a call went on without Redis.'),
  decodeErrors: counter('cache_decode_errors', 'Entries in Redis that could not be read.'),
  loadTime: histogram('cache_load', 'How long loaders ran.'),
  waitTime: histogram('cache_wait', "How long callers waited for another caller's load."),
  shed: counter('cache_shed', 'Loads that were refused, or whose callers gave up in the queue.', 'name'),
  queueTime: histogram('cache_queue', 'How long loads waited for a slot, of those that had to.'),
  loadLimit: gauge('cache_load_limit', 'How many loads may run at once.'),
  runningLoads: gauge('cache_running_loads', 'Loads that hold a slot.'),
  queuedLoads: gauge('cache_queued_loads', 'Loads that wait for a slot.'),
  breaker: gauge('cache_breaker_state', 'The circuit breaker: 0 closed, 1 half-open, 2 open.', 'max', 'name'),
  redisUp: gauge('cache_redis_up', 'Whether the command connection and the subscriber work.', 'min', 'part'),
  unconfirmedWrites: gauge('cache_unconfirmed_writes', 'Writes that Redis has yet to hear of.'),
  flights: gauge('cache_flights', 'Keys being read, loaded or waited for.'),
  memoryBytes: gauge('cache_memory_bytes', 'The estimated size of the memory tier.'),
  memoryEntries: gauge('cache_memory_entries', 'Entries in the memory tier.'),
};

/** The metrics of locks. */
export const LOCK = {
  waitTime: histogram('lock_wait', 'How long attempts to acquire took, whatever their outcome.'),
  holdTime: histogram('lock_hold', 'How long locks were held.'),
  failures: counter('lock_failed_acquisitions', 'Attempts that did not get the lock, by why.', 'name', 'outcome'),
  renewals: counter('lock_renewals', 'Lease renewals, by how they ended.', 'name', 'outcome'),
  lost: counter('lock_lost_leases', 'Leases that ended before their holder released them.', 'name'),
  failedReleases: counter('lock_failed_releases', 'Releases that the store did not confirm.', 'name'),
  held: gauge('lock_held', 'Locks held now.'),
  waiting: gauge('lock_waiting', 'Callers waiting for a lock now.'),
};
