import type { LoadOutcome } from '../events.js';
import type { Call } from './call.js';
import { Group, type Slot } from './slot.js';

/** What a limit may know of its gate. */
export interface GateView {
  readonly running: number;
  readonly queued: number;
  /** Redis is connected but silent. */
  readonly isStoreSlow: boolean;
  /** Reads go to the source in place of Redis. */
  readonly isStoreDown: boolean;
  /** Starts the queued loads that there is room for. */
  admit(): void;
}

/** Decides how many loads this process runs at once. */
export interface Limit {
  readonly value: number;
  /** Whether loads may be refused, or left to wait until their callers give up. */
  readonly isFirm: boolean;
  /** False if this call's load takes no slot. */
  counts(call: Call): boolean;
  groupOf(call: Call): Group;
  admits(group: Group): boolean;
  onGrant?(): void;
  onBegin?(slot: Slot): void;
  onTimeout?(slot: Slot): void;
  onPause?(slot: Slot): void;
  onEnd?(slot: Slot, outcome: LoadOutcome): void;
  close?(): void;
}

/** `maxConcurrentLoads` as a number: first come, first served. */
export class FixedLimit implements Limit {
  readonly value: number;
  readonly isFirm = true;
  readonly #gate: GateView;
  readonly #group = new Group();

  constructor(gate: GateView, value: number) {
    this.#gate = gate;
    this.value = value;
  }

  counts(call: Call): boolean {
    return !call.settings.foreground;
  }

  groupOf(): Group {
    return this.#group;
  }

  admits(): boolean {
    return this.#gate.running < this.value;
  }
}
