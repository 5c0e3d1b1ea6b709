import { type Group, Line, type Slot } from './slot.js';

/** One slot in so many goes to a background refresh, so that none waits for ever. */
const BACKGROUND_TURN = 16;

/** The loads that wait for a slot: nested ones first, then the groups in turn, and background refreshes last. */
export class LoadQueue {
  size = 0;
  readonly #nested = new Line();
  readonly #background = new Line();
  /** The groups whose line is not empty, in the order of their turns. */
  readonly #groups = new Set<Group>();
  #passedOver = 0;

  add(slot: Slot): void {
    const { priority, group } = slot;
    this.size++;
    if (priority === 'normal') this.#groups.add(group);
    (priority === 'normal' ? group.line : priority === 'nested' ? this.#nested : this.#background).add(slot);
  }

  remove(slot: Slot): void {
    this.size--;
    slot.line?.remove(slot);
    if (slot.group.line.size === 0) this.#groups.delete(slot.group);
  }

  /** Whose turn it is, among the groups that may start a load. The caller removes it. */
  next(admits: (group: Group) => boolean): Slot | undefined {
    const headOf = ({ first }: Line): Slot | undefined => (first && admits(first.group) ? first : undefined);
    const nested = headOf(this.#nested);
    if (nested) return nested;
    const background = headOf(this.#background);
    if (background && ++this.#passedOver % BACKGROUND_TURN === 0) return background;
    for (const group of this.#groups) {
      if (!admits(group)) continue;
      if (this.#groups.size > 1 && this.#groups.delete(group)) this.#groups.add(group);
      return group.line.first;
    }
    return background;
  }
}
