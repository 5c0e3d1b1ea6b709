/** An unordered collection in which each member knows its place. Under churn it is much cheaper than a Set. */
export class IndexedSet<Member extends { index: number }> {
  readonly #members: Member[] = [];

  get size(): number {
    return this.#members.length;
  }

  add(member: Member): void {
    member.index = this.#members.push(member) - 1;
  }

  /** Does nothing if it is no member. */
  remove(member: Member): void {
    if (this.#members[member.index] !== member) return;
    const last = this.#members.pop() as Member;
    if (last === member) return;
    last.index = member.index;
    this.#members[last.index] = last;
  }

  toArray(): Member[] {
    return [...this.#members];
  }
}
