import type { Clock } from '../../base/clock.js';
import { OverloadedError } from '../errors.js';
import type { CacheStats, LoadOutcome, Reporter } from '../events.js';
import type { CacheSettings } from '../settings.js';
import type { FleetShare, Store } from '../store/store.js';
import type { Call } from './call.js';
import { GroupedLimit } from './grouped-limit.js';
import { FixedLimit, type GateView, type Limit } from './limit.js';
import { LoadQueue } from './queue.js';
import { type Group, type Priority, Slot, type SlotOwner } from './slot.js';

/** Behind a firm limit, a load is refused when this many wait. */
const MAX_QUEUED = 10_000;
/** Behind any other, the next one starts when this many wait. */
const MAX_HELD = 100_000;

/** What a gate is made from. */
export interface GateParts {
  readonly clock: Clock;
  readonly reporter: Reporter;
  readonly store: Pick<Store, 'isSlow' | 'isDown' | 'fleet'> | undefined;
}

/** Gives out the slots that loads need, within this process's limit and its share of the fleet's cap. */
export class Gate implements GateView, SlotOwner {
  /** The slots that are given out. */
  running = 0;
  readonly #parts: GateParts;
  readonly #limit: Limit;
  readonly #fleet: FleetShare | undefined;
  readonly #queue = new LoadQueue();
  readonly #admits = (group: Group): boolean => this.#fleetHasRoom && this.#limit.admits(group);
  #shed = 0;
  #queuedMs = 0;

  constructor({ maxConcurrentLoads: limit, maxFleetLoads, defaults }: CacheSettings, parts: GateParts) {
    const { clock, store } = parts;
    this.#parts = parts;
    this.#limit = limit === 'adaptive' ? new GroupedLimit(this, clock, defaults.name) : new FixedLimit(this, limit);
    this.#fleet = store?.fleet ?? (maxFleetLoads ? { allowed: maxFleetLoads } : undefined);
    if (this.#fleet) this.#fleet.onGrowth = () => this.admit();
  }

  get queued(): number {
    return this.#queue.size;
  }

  get isStoreSlow(): boolean {
    return this.#parts.store?.isSlow === true;
  }

  get isStoreDown(): boolean {
    return this.#parts.store?.isDown === true;
  }

  get state(): CacheStats['gate'] {
    const { running, queued } = this;
    return { limit: this.#limit.value, running, queued, queuedMs: this.#queuedMs, shed: this.#shed };
  }

  /** `undefined` for a load that needs no slot. */
  enter(call: Call, priority: Priority): Slot | OverloadedError | undefined {
    const limit = this.#limit;
    const isOpen = limit.value === Number.POSITIVE_INFINITY && this.#fleet === undefined;
    if (isOpen || call.isUnlimited || !limit.counts(call)) return undefined;
    const group = limit.groupOf(call);
    if (this.queued >= MAX_QUEUED && !this.#makeRoom(group, priority)) {
      this.#reportShed(call);
      return new OverloadedError(call.key, this.queued);
    }
    const slot = new Slot(this, call, group, priority);
    group.slots++;
    this.#request(slot);
    return slot;
  }

  admit(): void {
    while (this.#queue.size > 0) {
      const slot = this.#queue.next(this.#admits);
      if (slot === undefined) break;
      this.#start(slot);
    }
    this.#fleet?.update?.(
      this.running,
      Math.min(this.running + this.queued, Math.max(this.#limit.value, this.running + 1)),
    );
  }

  /** Unless the source was seen to suffer, the load starts now: without the limit its callers would not fail. */
  hurry(slot: Slot): void {
    if (this.#limit.isFirm || !this.#fleetHasRoom) return;
    this.#start(slot);
    this.admit();
  }

  requeue(slot: Slot, priority: Priority): void {
    this.#queue.remove(slot);
    slot.priority = priority;
    this.#queue.add(slot);
  }

  onBegin(slot: Slot): void {
    this.#limit.onBegin?.(slot);
  }

  onTimeout(slot: Slot): void {
    this.#limit.onTimeout?.(slot);
  }

  pause(slot: Slot): void {
    slot.wasPaused = true;
    this.#limit.onPause?.(slot);
    this.#leave(slot);
  }

  resume(slot: Slot): void {
    slot.priority = 'nested';
    this.#request(slot);
  }

  finish(slot: Slot, outcome: LoadOutcome | undefined): void {
    if (outcome) this.#limit.onEnd?.(slot, outcome);
    else if (slot.line && !slot.wasServed) this.#reportShed(slot.call);
    slot.group.slots--;
    this.#leave(slot);
  }

  close(): void {
    this.#limit.close?.();
  }

  get #fleetHasRoom(): boolean {
    return this.#fleet === undefined || this.running < this.#fleet.allowed;
  }

  /** The queue is long. Returns whether one more load may join it. */
  #makeRoom(group: Group, priority: Priority): boolean {
    const isFirm = this.#limit.isFirm || !this.#fleetHasRoom;
    // Refusing a nested load would waste the outer one, and a group with a short line did not fill the queue.
    const isSpared = priority === 'nested' || (priority === 'normal' && group.line.size < MAX_QUEUED / 100);
    if (this.queued < MAX_HELD) return !isFirm || isSpared;
    if (!isFirm) this.#start(this.#queue.next(() => true) as Slot);
    return !isFirm;
  }

  #request(slot: Slot): void {
    if (this.#queue.size === 0 && this.#admits(slot.group)) {
      this.#grant(slot);
    } else {
      slot.queuedAt = this.#parts.clock.now();
      this.#queue.add(slot);
    }
    this.admit();
  }

  #grant(slot: Slot): void {
    slot.isGranted = true;
    slot.group.running++;
    this.running++;
    this.#limit.onGrant?.();
    if (slot.wasPaused) this.onBegin(slot);
  }

  #start(slot: Slot): void {
    this.#queue.remove(slot);
    this.#grant(slot);
    slot.wakeUsers();
    if (!slot.isSpent) this.#reportWait(slot);
  }

  #leave(slot: Slot): void {
    if (slot.line) this.#queue.remove(slot);
    if (slot.isGranted) {
      slot.isGranted = false;
      this.running--;
      if (--slot.group.running === 0) slot.group.silentSince = undefined;
    }
    this.admit();
  }

  #reportWait({ call, queuedAt }: Slot): void {
    const { clock, reporter } = this.#parts;
    const durationMs = clock.now() - queuedAt;
    this.#queuedMs += durationMs;
    reporter.emit('queued', { key: call.key, name: call.settings.name, durationMs });
  }

  #reportShed({ key, settings }: Call): void {
    this.#shed++;
    this.#parts.reporter.emit('shed', { key, name: settings.name });
  }
}
