// What a fleet of caches did, and the checker that holds it to the promises. It knows nothing of their insides.

/** Milliseconds on a clock that all processes of a machine share. */
export const now = () => Number(process.hrtime.bigint() / 1000n) / 1000;
export const NEVER = Number.MAX_SAFE_INTEGER;

interface Span {
  node: string;
  start: number;
  end: number;
}

/**
 * A loader's run, whose value is its `id`. `askedAt` is the start of the call that supplied it.
 * `input` is the value that its own cached call got.
 */
export type Load = Span & {
  type: 'load';
  id: string;
  key: string;
  askedAt: number;
  failed: boolean;
  input?: string;
  isRefresh?: boolean;
};

/** `value` is the id of a load or a `set`. */
export type Read = Span & { type: 'read'; key: string; staleMs: number; value?: string; error?: string };

export type Write = Span & {
  type: 'write';
  id: string;
  kind: 'set' | 'invalidate' | 'invalidateTags' | 'clear';
  /** All that it overrules, the written key first. */
  keys: string[];
  keepStale: boolean;
  /** By when Redis had it: `end`, or the end of its replay. */
  deliveredAt: number;
  /** After this it has no further effect on Redis, delivered or not. */
  overAt: number;
};

/** At `at`, the node's subscriber was up and had heard all that was published before `asOf`. */
export type CatchUp = { type: 'catch-up'; node: string; asOf: number; at: number };

/** The node was stalled or without Redis. Node `*` is Redis itself, losing keys. */
export type Upset = Span & { type: 'upset' };

export type Event = Load | Read | Write | CatchUp | Upset;

export interface KeyTerms {
  ttlMs: number;
  tags: string[];
  /** Only the loaded value names the tags. */
  hasLateTags?: boolean;
  /** Its loader reads that key through the cache. */
  builtFrom?: string;
  /** It is another version of that key. */
  versionOf?: string;
}

export interface Terms {
  keys: Record<string, KeyTerms>;
  /** The longest that memory may be trusted without a word from Redis. */
  trustMs: number;
}

/** Redis's clock and ours tick apart, and round. */
const CLOCK_MS = 5;
/** A command that was given up on runs, at the latest, this long after its link has come back. */
const STRAGGLER_MS = 250;
const MAX_BACKOFF_MS = 2000;

function groupBy<Item>(items: Item[], namesOf: (item: Item) => string[]) {
  const groups = new Map<string, Item[]>();
  for (const item of items) {
    for (const name of namesOf(item)) {
      if (!groups.has(name)) groups.set(name, []);
      groups.get(name).push(item);
    }
  }
  return (name: string) => groups.get(name) ?? [];
}

/** The index of the first item that passes, in a list in which all later ones pass too. */
function firstWhere<Item>(items: Item[], passes: (item: Item) => boolean) {
  let [low, high] = [0, items.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (passes(items[middle])) high = middle;
    else low = middle + 1;
  }
  return low;
}

/** Returns the violations. Each begins with the name of the promise. */
export function check(history: Event[], terms: Terms): string[] {
  const all = <Type extends Event['type']>(type: Type) =>
    (history.filter((event) => event.type === type) as Extract<Event, { type: Type }>[]).sort(
      (a, b) => (a.start ?? a.asOf) - (b.start ?? b.asOf),
    );
  const [loads, reads, writes, upsets] = [all('load'), all('read'), all('write'), all('upset')];
  const loadsOf = groupBy(loads, ({ key }) => [key]);
  const writesOf = groupBy(writes, ({ keys }) => keys);
  const catchUpsOf = groupBy(all('catch-up'), ({ node }) => [node]);
  const readsOf = groupBy(reads, ({ value }) => (value === undefined ? [] : [value]));
  const origins = new Map([...loads, ...writes].map((origin) => [origin.id, origin]));
  const violations: string[] = [];
  const report = (promise: string, evidence: object) => violations.push(`${promise}: ${JSON.stringify(evidence)}`);

  const upsetsIn = (nodes: string[], from: number, to: number) =>
    upsets.filter(({ node, start, end }) => start <= to && end >= from && nodes.includes(node));

  /** Only a write to the key, an upset or a run of failures lets a second load begin. */
  function mayOverlap(first: Load, second: Load) {
    const from = Math.min(first.askedAt, second.askedAt);
    const earlier = writesOf(first.key).filter(
      ({ kind, start }) => (kind === 'set' || kind === 'invalidate') && start <= second.start,
    );
    if (earlier.some(({ overAt }) => overAt >= from)) return true;
    const failures = loadsOf(first.key).filter(({ failed, end }) => failed && end <= second.start);
    const isExcused =
      upsetsIn(['*', first.node, second.node], from, second.start).length > 0 ||
      (failures.length >= 2 && failures.some(({ end }) => end >= from - MAX_BACKOFF_MS));
    // Within a process it also takes a write, though its notice may come late, or a refresh, which joins no load.
    return isExcused && (first.node !== second.node || earlier.length > 0 || first.isRefresh || second.isRefresh);
  }

  /** From when a call on `node` must not get a value that the write overruled. */
  function bindsAt(write: Write, node: string, origin: Load | Write) {
    if (write.node === node) return write.end;
    const catchUps = catchUpsOf(node);
    const heardAt = catchUps[firstWhere(catchUps, ({ asOf }) => asOf >= write.deliveredAt)]?.at ?? NEVER;
    return Math.min(heardAt, Math.max(write.deliveredAt, origin.end) + terms.trustMs + STRAGGLER_MS);
  }

  const keyOf = (origin: Load | Write) => (origin.type === 'load' ? origin.key : origin.keys[0]);
  const inputOf = (origin: Load | Write) => (origin.type === 'load' ? origins.get(origin.input) : undefined);

  /** A write that the read had to see. `origin` is that of its value, `served`, or of an input of that. */
  function overruling(read: Read, origin: Load | Write, served = origin) {
    const beganAt = origin.type === 'load' ? origin.start : origin.deliveredAt;
    const candidates = writesOf(keyOf(origin));
    for (let index = firstWhere(candidates, ({ start }) => start > beganAt); index < candidates.length; index++) {
      const write = candidates[index];
      if (write.start > read.start) break;
      if (!(write.keepStale && read.staleMs > 0) && bindsAt(write, read.node, served) < read.start) return write;
    }
  }

  /** A value's TTL has begun by the time someone has it, unless its process gave up on the command that stores it. */
  function storedBy(origin: Load | Write) {
    if (origin.type === 'write') return origin.deliveredAt;
    const servedAt = readsOf(origin.id).reduce((first, { end }) => Math.min(first, end), NEVER);
    return Math.max(servedAt, ...upsetsIn([origin.node], origin.end, servedAt).map(({ end }) => end + STRAGGLER_MS));
  }

  for (const key of Object.keys(terms.keys)) {
    let running: Load[] = [];
    for (const second of loadsOf(key)) {
      running = running.filter(({ end }) => end > second.start);
      for (const first of running) if (!mayOverlap(first, second)) report('one load', { first, second });
      running.push(second);
    }
  }

  for (const origin of origins.values()) {
    if (readsOf(origin.id).length === 0) continue;
    const storedAt = storedBy(origin);
    for (const read of readsOf(origin.id)) {
      if (read.key !== keyOf(origin)) report('own value', { read, origin });
      const write = overruling(read, origin);
      if (write) report('no old write', { read, origin, write });
      for (let input = inputOf(origin); input; input = inputOf(input)) {
        const write = overruling(read, input, origin);
        if (write) report('no old input', { read, origin, input, write });
      }
      const limit = storedAt + terms.keys[read.key].ttlMs + read.staleMs + CLOCK_MS;
      if (read.start > limit) report('no silent staleness', { read, origin, storedAt });
    }
  }

  for (const read of reads) {
    if (read.error !== undefined) report('no failed read', { read });
    if (read.value !== undefined && !origins.has(read.value)) report('own value', { read });
  }
  return violations;
}
