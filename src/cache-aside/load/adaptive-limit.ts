import type { Clock } from '../../base/clock.js';

export const STARTING_LIMIT = 10;
const LOWEST_LIMIT = 4;
/** A load is quick if it takes at most this many times the baseline, plus what timers and the event loop add. */
const TOLERANCE = 1.5;
export const NOISE_MS = 5;
/** Two rounds differ, in latency or in concurrency, if one has this many times the other's. */
const MOVED = 1.25;
/** What a quick load adds to the limit, which so more than doubles in the time of one load. */
const FULL_GAIN = 1.25;
/** Other processes may be keeping the source busy, and a full gain would overshoot by twice its queue. */
const CONTESTED_GAIN = 0.5;
const SMALLEST_ROUND = 8;
const LARGEST_ROUND = 24;
/** One slow moment of a healthy source can make latency follow concurrency twice: up, and down again. */
const SIGNS_OF_OVERLOAD = 3;
/** Chance puts so many in order once in 720 times. */
const LOADS_IN_ORDER = 6;
const ROUNDS_TO_RECOVER = 10;
/** How many slow rounds in a row are put down to load, before the source counts as slower for good. */
const FIRST_PATIENCE = 2;
const LONGEST_PATIENCE = 64;
/** With the tolerance, this leaves the best round quick, and little more. */
const CONTESTED_SHARE = 0.75;
/** While nothing answers, a slow source cannot be told from a hung one. So the limit grows, but not far. */
const SILENCE = { stepMs: 250, upTo: 250 };
const UNUSED_HALF_LIFE_MS = 1000;

/** Loads that started one after the other. Taking the first to end would favour the quick ones. */
interface Round {
  readonly size: number;
  members: number;
  /** The sum of how many loads ran when each member started. */
  concurrency: number;
  readonly durations: number[];
}

interface Summary {
  readonly concurrency: number;
  readonly lowMs: number;
  readonly middleMs: number;
  readonly highMs: number;
}

/** One load, from its start. */
export interface Sample {
  readonly number: number;
  readonly startedAt: number;
  readonly concurrency: number;
  /** It started with few others and no queue, so it shows how fast the source is at rest. */
  readonly isCalm: boolean;
  readonly round: Round | undefined;
}

/**
 * Finds how many loads a source can take at once, from their latency. The baseline is the upper quartile of loads at
 * rest. Each quick load raises the limit while others queue. A round in which hardly any is quick halves it: a
 * queue in the source delays every load, and a mix of quick and slow loaders does not.
 */
export class AdaptiveLimit {
  /** The source was seen to suffer from load. Until then, nobody may be refused for the limit's sake. */
  isOverloaded = false;
  /** The whole fleet is turning to the source, as in an outage of Redis, so the baseline may be that of a busy one. */
  hasRivals = false;
  readonly #clock: Pick<Clock, 'now'>;
  #limit = STARTING_LIMIT;
  #gain = FULL_GAIN;
  #baselineMs: number | undefined;
  #calmDurations: number[] = [];
  readonly #inOrder = { length: 0, firstMs: 0, lastMs: 0, lastNumber: 0 };
  #started = 0;
  #round = newRound(STARTING_LIMIT);
  #previous: Summary | undefined;
  #wasSlow = false;
  /** Calm loads set it until a round is slow. It is contested once it was raised or overload was seen. */
  #baseline: 'at rest' | 'held' | 'contested' = 'at rest';
  #signs = 0;
  #quickRounds = 0;
  /** The upper quartiles of the slow rounds that a lower limit has not explained. */
  #slowRounds: number[] = [];
  #patience = FIRST_PATIENCE;
  #timeoutsInARow = 0;
  #silentSince: number;
  #usedAt: number;
  #peak = 0;

  constructor(clock: Pick<Clock, 'now'>) {
    this.#clock = clock;
    this.#usedAt = this.#silentSince = clock.now();
  }

  get value(): number {
    return Math.floor(this.#limit);
  }

  /** The longest that a load may take and still be quick. Infinite until one has answered. */
  get quickMs(): number {
    return quickUpTo(this.#baselineMs ?? Number.POSITIVE_INFINITY);
  }

  /** `running` includes this load. */
  start(running: number): Sample {
    const now = this.#clock.now();
    this.#peak = Math.max(this.#peak, running);
    const round = this.#round.members < this.#round.size ? this.#round : undefined;
    if (round) {
      round.members++;
      round.concurrency += running;
    }
    const isCalm = running <= STARTING_LIMIT && this.#baseline === 'at rest';
    return { number: ++this.#started, startedAt: now, concurrency: running, isCalm, round };
  }

  /**
   * The source has answered. `hasQueue` says whether loads like this one wait for the limit. `busyMs` is the time that
   * the clock left out of the load, because the process could not have taken the answer.
   */
  end(sample: Sample, now: number, hasQueue: boolean, busyMs = 0): void {
    const durationMs = now - sample.startedAt;
    if (hasQueue) this.#silentSince = now;
    this.#timeoutsInARow = 0;
    const isCalm = sample.isCalm && this.#baseline === 'at rest';
    if (isCalm) this.#learnBaseline(durationMs);
    if (hasQueue && (isCalm || durationMs <= this.quickMs)) this.#grow(durationMs + busyMs);
    if (isCalm) this.#watchOrder(sample, durationMs, hasQueue);
    this.#record(sample, durationMs);
  }

  timeOut(sample: Sample): void {
    if (++this.#timeoutsInARow >= LOWEST_LIMIT) this.isOverloaded = true;
    this.#record(sample, Number.POSITIVE_INFINITY);
  }

  /** The load says nothing about the source's speed. Another takes its place in the round. */
  discard({ round, concurrency }: Sample): void {
    if (round === undefined) return;
    round.members--;
    round.concurrency -= concurrency;
  }

  /** Lets time count. To be called often while loads queue, and before the first load after a rest. */
  tick(running: number, hasQueue: boolean): void {
    this.#peak = Math.max(this.#peak, running);
    const now = this.#clock.now();
    if (hasQueue) {
      this.#usedAt = now;
      this.#growInSilence(now);
    } else {
      this.#silentSince = now;
      if (now - this.#usedAt >= UNUSED_HALF_LIFE_MS) this.#decay(now, running);
    }
  }

  #grow(elapsedMs: number): void {
    // A busy process cannot tell when the source answered. That is no reason to cut, and little reason to grow.
    const certainty = Math.min(1, this.quickMs / elapsedMs) ** 2;
    const gain = this.hasRivals ? Math.min(this.#gain, CONTESTED_GAIN) : this.#gain;
    // At least one more for each round of loads, so that a process with a small share catches up with the others.
    this.#limit += Math.max(gain * certainty, 1 / this.#limit);
  }

  #learnBaseline(durationMs: number): void {
    if (this.#calmDurations.push(durationMs) > STARTING_LIMIT) this.#calmDurations.shift();
    // The third longest of ten. Without sorting, since every load of a quiet cache comes by here.
    let [first, second, third] = [0, 0, 0];
    for (const ms of this.#calmDurations) {
      third = Math.max(third, Math.min(second, ms));
      second = Math.max(second, Math.min(first, ms));
      first = Math.max(first, ms);
    }
    this.#baselineMs = this.#calmDurations.length < STARTING_LIMIT ? first : third;
  }

  /**
   * On a very small pool even the first loads wait for each other: they end in the order in which they started, and the
   * last takes much longer than the first. Only that first one shows the source at rest.
   */
  #watchOrder({ number, concurrency }: Sample, durationMs: number, hasQueue: boolean): void {
    const run = this.#inOrder;
    if (concurrency === 1 || number < run.lastNumber || durationMs < run.lastMs / MOVED) run.length = 0;
    if (run.length++ === 0) run.firstMs = durationMs;
    run.lastNumber = number;
    run.lastMs = durationMs;
    if (!hasQueue || run.length < LOADS_IN_ORDER || durationMs <= quickUpTo(run.firstMs)) return;
    this.#baselineMs = run.firstMs;
    this.#baseline = 'held';
    this.#limit = Math.min(this.#limit, STARTING_LIMIT);
    run.length = 0;
  }

  #growInSilence(now: number): void {
    if (this.isOverloaded || this.#wasSlow || this.#limit >= SILENCE.upTo) return;
    if (now - this.#silentSince < Math.max(SILENCE.stepMs, this.#baselineMs ?? 0)) return;
    this.#limit += STARTING_LIMIT;
    this.#silentSince += SILENCE.stepMs;
  }

  /** What the source could take a while ago says little about the next burst. */
  #decay(now: number, running: number): void {
    const halvings = (now - this.#usedAt) / UNUSED_HALF_LIFE_MS;
    this.#limit = Math.max(STARTING_LIMIT, this.#limit / 2 ** halvings, Math.min(this.#limit, 2 * this.#peak));
    if (halvings >= ROUNDS_TO_RECOVER && this.#timeoutsInARow === 0) this.#recover();
    this.#usedAt = now;
    this.#peak = running;
    this.#baseline = 'at rest';
    this.#patience = FIRST_PATIENCE;
  }

  #record({ round }: Sample, durationMs: number): void {
    // The slowest quarter is not waited for.
    if (round !== this.#round || round.durations.push(durationMs) < round.size * 0.75) return;
    const current = summarize(round);
    const isSlow = current.lowMs > this.quickMs || current.lowMs === Number.POSITIVE_INFINITY;
    const previous = this.#previous ?? current;
    if (isSlow || this.#wasSlow) this.#weigh(previous, current);
    this.#previous = current;
    this.#wasSlow = isSlow;
    if (isSlow) this.#onSlowRound(current, isSlower(previous, current) || isSlower(current, previous));
    else this.#onQuickRound(current.highMs);
    this.#round = newRound(this.#limit);
  }

  /** An overloaded source follows the concurrency. One that has merely become slower stays as slow. */
  #weigh(before: Summary, after: Summary): void {
    const hasRisen = after.concurrency > before.concurrency * MOVED;
    const hasFallen = before.concurrency > after.concurrency * MOVED;
    if ((isSlower(after, before) && !hasFallen) || (isSlower(before, after) && !hasRisen)) this.#signs++;
    else if (hasFallen && this.#wasSlow) this.#signs = Math.max(0, this.#signs - 1);
    if (this.#signs < SIGNS_OF_OVERLOAD) return;
    this.isOverloaded = true;
    this.#baseline = 'contested';
  }

  #onSlowRound({ middleMs, highMs }: Summary, hasMoved: boolean): void {
    const wasLowest = this.#limit < 2 * LOWEST_LIMIT;
    // The cut has to take the latency below the baseline, or one that is too high is never found out.
    const excess = this.isOverloaded && middleMs < Number.POSITIVE_INFINITY ? middleMs / this.quickMs : 1;
    this.#limit = Math.max(LOWEST_LIMIT, Math.min(this.#limit, this.#peak) / 2 / Math.min(excess, 2));
    this.#gain = 1 / 16;
    this.#quickRounds = 0;
    if (this.#baseline === 'at rest') this.#baseline = 'held';
    // Only a latency that stays where it is speaks against the baseline.
    if (hasMoved && this.#baseline === 'held') this.#slowRounds = [];
    if (highMs < Number.POSITIVE_INFINITY) this.#slowRounds.push(highMs);
    if (this.#slowRounds.length > this.#patience && (wasLowest || this.#baseline === 'held')) this.#raiseBaseline();
  }

  /** A lower limit has not helped. Either the source is slower for good, or other processes keep it busy. */
  #raiseBaseline(): void {
    // Those halve their limits in turn, so the best round is near their baseline. Any other round would let the
    // processes outbid each other without end.
    this.#baselineMs = Math.min(...this.#slowRounds) * CONTESTED_SHARE;
    this.#baseline = 'contested';
    this.#patience = Math.min(4 * this.#patience, LONGEST_PATIENCE);
    this.#slowRounds = [];
    this.#wasSlow = false;
    if (!this.isOverloaded) this.#gain = CONTESTED_GAIN;
  }

  #onQuickRound(highMs: number): void {
    // Slow rounds that come and go whatever the concurrency show a baseline that is too low, so they add up.
    if (this.#signs > 0) this.#slowRounds = [];
    this.#gain = Math.min(this.#baseline === 'contested' ? CONTESTED_GAIN : FULL_GAIN, 2 * this.#gain);
    // The baseline may have been taken while the source was busy already.
    const atMostMs = this.#signs >= SIGNS_OF_OVERLOAD - 1 ? highMs : quickUpTo(highMs);
    this.#baselineMs = Math.min(this.#baselineMs ?? highMs, atMostMs);
    if (++this.#quickRounds >= ROUNDS_TO_RECOVER) this.#recover();
  }

  #recover(): void {
    this.isOverloaded = this.#wasSlow = false;
    this.#signs = 0;
    this.#slowRounds = [];
    this.#gain = FULL_GAIN;
  }
}

/** The longest that a load may take and still be quick beside this baseline. */
function quickUpTo(baselineMs: number): number {
  return baselineMs * TOLERANCE + NOISE_MS;
}

function newRound(limit: number): Round {
  const size = Math.min(Math.max(Math.floor(limit), SMALLEST_ROUND), LARGEST_ROUND);
  return { size, members: 0, concurrency: 0, durations: [] };
}

function summarize({ size, members, concurrency, durations }: Round): Summary {
  durations.sort((a, b) => a - b);
  const at = (share: number): number => durations[Math.ceil(size * share) - 1] as number;
  return { concurrency: concurrency / members, lowMs: at(1 / 8), middleMs: at(1 / 2), highMs: at(3 / 4) };
}

/** By more than chance makes of a wide spread. */
function isSlower(round: Summary, other: Summary): boolean {
  return round.lowMs > other.middleMs * MOVED;
}
