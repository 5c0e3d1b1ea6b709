import type { LoadOutcome } from '../events.js';
import type { Sample } from './adaptive-limit.js';
import type { Call } from './call.js';

/** The order in which queued loads start. A nested one holds up a load that has begun already. */
export type Priority = 'nested' | 'normal' | 'background';

/** Loads that probably go to the same source. */
export class Group {
  /** Its queued loads of normal priority. */
  readonly line = new Line();
  running = 0;
  /** All its slots, also those that are paused or in another line. */
  slots = 0;
  /** When it last had an answer, or began to wait for one. Unset while it runs no load. */
  silentSince: number | undefined;
  /** Its latest load was answered in the usual time. */
  isQuick = false;
  /** It has had no answer for much longer than loads usually take. */
  isStalled = false;
}

/** What a slot tells its gate. */
export interface SlotOwner {
  hurry(slot: Slot): void;
  requeue(slot: Slot, priority: Priority): void;
  onBegin(slot: Slot): void;
  onTimeout(slot: Slot): void;
  pause(slot: Slot): void;
  resume(slot: Slot): void;
  /** Without an outcome, it was given up before its load began. */
  finish(slot: Slot, outcome: LoadOutcome | undefined): void;
}

interface User {
  wake(): void;
}

/** Permission to run one load, or a place in the queue for it. The flights of a batch share one. */
export class Slot {
  isGranted = false;
  /** Its load has begun, so no further flight can use it. */
  isSpent = false;
  /** Its callers got a value from elsewhere while it was queued. */
  wasServed = false;
  readonly call: Call;
  readonly group: Group;
  priority: Priority;
  queuedAt = 0;
  beganAt = 0;
  /** The `lostMs` of the limit's clock when its load began. */
  lostBeforeMs = 0;
  wasPaused = false;
  /** Set while the adaptive limit times its load. */
  sample: Sample | undefined;
  /** Its place in the queue. */
  line: Line | undefined;
  previous: Slot | undefined;
  next: Slot | undefined;
  readonly #owner: SlotOwner;
  #users: User | Set<User> | undefined;
  #isFinished = false;

  constructor(owner: SlotOwner, call: Call, group: Group, priority: Priority) {
    this.#owner = owner;
    this.call = call;
    this.group = group;
    this.priority = priority;
  }

  add(user: User): void {
    if (this.#users instanceof Set) this.#users.add(user);
    else this.#users = this.#users === undefined ? user : new Set([this.#users, user]);
  }

  /** When its last flight has left without a load, it is given up. */
  remove(user: User): void {
    const users = this.#users;
    const wasLast = users instanceof Set ? users.delete(user) && users.size === 0 : users === user;
    if (wasLast && !this.isSpent) this.#finish(undefined);
  }

  /** Somebody more urgent may have come to wait for it. */
  raise(priority: Priority): void {
    const isMoreUrgent = priority !== this.priority && (priority === 'nested' || this.priority === 'background');
    if (this.line && isMoreUrgent) this.#owner.requeue(this, priority);
  }

  /** Half of a caller's `waitMs` has gone by in the queue. */
  hurry(): void {
    if (this.line) this.#owner.hurry(this);
  }

  /** The loader is about to run. The slot is now the load's, until `end`. */
  begin(): void {
    this.isSpent = true;
    this.#users = undefined;
    this.#owner.onBegin(this);
  }

  /** The loader has passed `loadTimeoutMs`, and keeps the slot while it runs on. */
  timeOut(): void {
    this.#owner.onTimeout(this);
  }

  /** The loader waits for a nested cached call, which may need this slot. */
  pause(): void {
    this.#owner.pause(this);
  }

  /** Takes a slot again, ahead of the queue. Returns a promise if that has to wait. It also resolves on `end`. */
  resume(): Promise<void> | undefined {
    this.#owner.resume(this);
    return this.isGranted ? undefined : new Promise((wake) => this.add({ wake }));
  }

  /** The loader has ended, or has run on for too long after its timeout. */
  end(outcome: LoadOutcome): void {
    this.#finish(outcome);
    this.wakeUsers();
  }

  wakeUsers(): void {
    if (this.#users instanceof Set) for (const user of this.#users) user.wake();
    else this.#users?.wake();
  }

  #finish(outcome: LoadOutcome | undefined): void {
    if (this.#isFinished) return;
    this.isSpent = this.#isFinished = true;
    this.#owner.finish(this, outcome);
  }
}

/** Slots in order of arrival. Any of them can leave in constant time. */
export class Line {
  size = 0;
  first: Slot | undefined;
  #last: Slot | undefined;

  add(slot: Slot): void {
    slot.line = this;
    slot.previous = this.#last;
    if (this.#last) this.#last.next = slot;
    else this.first = slot;
    this.#last = slot;
    this.size++;
  }

  remove(slot: Slot): void {
    const { previous, next } = slot;
    if (previous) previous.next = next;
    else this.first = next;
    if (next) next.previous = previous;
    else this.#last = previous;
    slot.line = slot.previous = slot.next = undefined;
    this.size--;
  }
}
