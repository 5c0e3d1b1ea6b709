const MIN_ADDS = 1024;

/**
 * A map for entries that come and go at a high rate. V8 gives an old Map its new tables in the old generation, where
 * the discarded ones keep dead entries alive until a full collection. Starting afresh now and then avoids that.
 */
export class ChurnMap<Value> {
  #map = new Map<string, Value>();
  #adds = 0;

  get(key: string): Value | undefined {
    return this.#map.get(key);
  }

  set(key: string, value: Value): void {
    if (++this.#adds > MIN_ADDS + this.#map.size * 4) {
      this.#map = new Map(this.#map);
      this.#adds = 0;
    }
    this.#map.set(key, value);
  }

  delete(key: string): void {
    this.#map.delete(key);
  }

  values(): Value[] {
    return [...this.#map.values()];
  }
}
