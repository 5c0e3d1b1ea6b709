/** For each tag, the ids that have it. Most tags have one, which then needs no Set. */
export class TagIndex {
  readonly #ids = new Map<string, string | Set<string>>();

  get isEmpty(): boolean {
    return this.#ids.size === 0;
  }

  add(id: string, tags: readonly string[]): void {
    for (const tag of tags) {
      const known = this.#ids.get(tag) ?? id;
      if (typeof known !== 'string') known.add(id);
      else this.#ids.set(tag, known === id ? id : new Set([known, id]));
    }
  }

  remove(id: string, tags: readonly string[]): void {
    for (const tag of tags) {
      const known = this.#ids.get(tag);
      if (typeof known === 'object' ? known.delete(id) && known.size === 0 : known === id) this.#ids.delete(tag);
    }
  }

  /** Ids may be removed while the result is read. */
  idsOf(tag: string): Iterable<string> {
    const known = this.#ids.get(tag) ?? [];
    return typeof known === 'string' ? [known] : known;
  }
}
