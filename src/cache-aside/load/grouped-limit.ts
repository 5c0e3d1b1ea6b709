import type { Clock } from '../../base/clock.js';
import type { LoadOutcome } from '../events.js';
import { detach } from '../values/text.js';
import { AdaptiveLimit, NOISE_MS, STARTING_LIMIT } from './adaptive-limit.js';
import { AwakeClock } from './awake-clock.js';
import type { Call } from './call.js';
import type { GateView, Limit } from './limit.js';
import { Group, type Slot } from './slot.js';

const MAX_GROUPS = 256;
const MAX_PREFIX = 32;
/** A group is stalled after this long without an answer, or after twice the time of a quick load if that is longer. */
const STALL_MS = 200;
/** How far past the limit groups may go to find out whether their source is the stalled one. */
const MAX_PROBES = 32;
/** A group whose line is this many times shorter than the longest is not what the limit holds back. */
const SHORT_LINE = 8;
/** While Redis is silent, a slot starts one load in this time. Quick loads would otherwise take every read to the source. */
const PAUSE_STEP_MS = 100;
/** The clock ticks on for so many times after the last load has begun. */
const IDLE_TICKS = 50;

/**
 * `maxConcurrentLoads: 'adaptive'`. All loads of a cache share one `AdaptiveLimit`, since many names may share one
 * pool. But they may as well go to different sources, so this class keeps one group from speaking for another: a
 * stalled group does not use up a quick one's slots, and a quick one does not raise the limit for a backlogged one.
 */
export class GroupedLimit implements Limit {
  readonly #gate: GateView;
  readonly #defaultName: string;
  readonly #clock: AwakeClock;
  readonly #adaptive: AdaptiveLimit;
  readonly #groups = new Map<string, Group>();
  readonly #overflow = new Group();
  /** As of the last tick: the running loads of stalled groups, and the longest line of any other. */
  #stalled = 0;
  #longestLine = 0;
  #quickAt = Number.NEGATIVE_INFINITY;
  #idleTicks = 0;
  /** The loads started during this step of a pause of Redis. */
  #pauseStep = { loads: 0, endsAt: 0 };

  constructor(gate: GateView, clock: Clock, defaultName: string) {
    this.#gate = gate;
    this.#defaultName = defaultName;
    this.#clock = new AwakeClock(clock, () => this.#tick());
    this.#adaptive = new AdaptiveLimit(this.#clock);
  }

  get value(): number {
    return this.#gate.isStoreSlow ? Math.min(this.#adaptive.value, STARTING_LIMIT) : this.#adaptive.value;
  }

  get isFirm(): boolean {
    return this.#adaptive.isOverloaded;
  }

  counts(): boolean {
    return true;
  }

  groupOf({ key, settings: { name } }: Call): Group {
    this.#idleTicks = 0;
    if (!this.#clock.isTicking) {
      this.#clock.start();
      this.#adaptive.tick(this.#gate.running, false);
    }
    const label = name === this.#defaultName ? prefixOf(key) : name;
    let group = this.#groups.get(label);
    if (group === undefined && this.#groups.size < MAX_GROUPS) {
      group = new Group();
      this.#groups.set(detach(label), group);
    }
    return group ?? this.#overflow;
  }

  admits(group: Group): boolean {
    if (this.#pauseStep.loads >= STARTING_LIMIT && this.#gate.isStoreSlow) return false;
    const excess = this.#gate.running - this.value;
    if (excess < 0) return true;
    if (group.isStalled || excess >= this.#stalled) return false;
    return group.isQuick || (group.running === 0 && excess < MAX_PROBES);
  }

  onGrant(): void {
    if (!this.#gate.isStoreSlow) return;
    if (this.#pauseStep.loads++ === 0) this.#pauseStep.endsAt = this.#clock.now() + PAUSE_STEP_MS;
  }

  onBegin(slot: Slot): void {
    const { group } = slot;
    if (this.#isTypical(group)) slot.sample = this.#adaptive.start(this.#gate.running);
    slot.beganAt = slot.sample?.startedAt ?? this.#clock.now();
    slot.lostBeforeMs = this.#clock.lostMs;
    group.silentSince ??= slot.beganAt;
  }

  onTimeout(slot: Slot): void {
    const { sample, group } = slot;
    group.isQuick = false;
    // Others were quick meanwhile, so a lower limit would only hurt them.
    if (group.isStalled && this.#quickAt > this.#clock.now() - STALL_MS) this.#discard(slot);
    else if (sample) this.#adaptive.timeOut(sample);
    slot.sample = undefined;
  }

  /** The nested loads are timed by themselves, and so is what follows them. */
  onPause(slot: Slot): void {
    this.#discard(slot);
  }

  onEnd(slot: Slot, outcome: LoadOutcome): void {
    const { sample, group } = slot;
    const now = this.#clock.now();
    // A source that refuses at once is not a quick one. Nor is a loader that only puts its nested values together.
    const isAnswered = outcome === 'success' || outcome === 'answer';
    if (!isAnswered || (slot.wasPaused && (!slot.isGranted || now - slot.beganAt < NOISE_MS))) {
      this.#discard(slot);
      return;
    }
    group.silentSince = now;
    group.isStalled = false;
    group.isQuick = now - slot.beganAt <= this.#adaptive.quickMs;
    if (group.isQuick) this.#quickAt = now;
    if (sample === undefined) return;
    const isHeldBack = this.#isBinding && this.#isTypical(group) && (group.line.size > 0 || this.#stalled === 0);
    this.#adaptive.hasRivals = this.#gate.isStoreDown;
    this.#adaptive.end(sample, now, isHeldBack, isHeldBack ? this.#clock.lostMs - slot.lostBeforeMs : 0);
  }

  close(): void {
    this.#clock.stop();
  }

  /** Loads wait because of this limit, and not for the fleet's cap or a slow Redis. */
  get #isBinding(): boolean {
    const { queued, running, isStoreSlow } = this.#gate;
    return queued > 0 && running >= this.#adaptive.value && !isStoreSlow;
  }

  #isTypical({ line }: Group): boolean {
    return (line.size + 1) * SHORT_LINE >= this.#longestLine;
  }

  #discard(slot: Slot): void {
    if (slot.sample) this.#adaptive.discard(slot.sample);
    slot.sample = undefined;
  }

  #tick(): boolean {
    const { quickMs } = this.#adaptive;
    const now = this.#clock.now();
    if (now >= this.#pauseStep.endsAt) this.#pauseStep.loads = 0;
    const stalledSince = now - Math.max(STALL_MS, Number.isFinite(quickMs) ? 2 * quickMs : 0);
    const isBusy = this.#gate.queued > 0 || ++this.#idleTicks < IDLE_TICKS;
    this.#stalled = this.#longestLine = 0;
    for (const [label, group] of this.#groups) {
      if (group.slots === 0 && (!isBusy || this.#groups.size === MAX_GROUPS)) this.#groups.delete(label);
      group.isStalled = group.silentSince !== undefined && group.silentSince < stalledSince;
      if (group.isStalled) this.#stalled += group.running;
      else this.#longestLine = Math.max(this.#longestLine, group.line.size);
    }
    this.#adaptive.tick(this.#gate.running, this.#isBinding);
    this.#gate.admit();
    return isBusy;
  }
}

/** `user` for `user:7` and `user7`. Keys without such a start, as slugs and words are, all have the same. */
function prefixOf(key: string): string {
  for (let end = 1; end < Math.min(key.length, MAX_PREFIX); end++) {
    const char = key[end] as string;
    if (char >= '/' && char <= ':') return (key[0] as string) > '9' || key[0] === '/' ? key.slice(0, end) : '';
  }
  return '';
}
