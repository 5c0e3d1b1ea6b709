import type { Labels, Polled, Report } from '../metrics/definitions.js';
import { OTHER } from '../metrics/table.js';

/**
 * The SDK keeps 2,000 series of a metric, and puts later ones in one that has no labels at all. So many series are
 * allowed for each of `maxNames`, which under the default leaves room for those of `(other)`.
 */
const SERIES_PER_NAME = 18;
/** Series that are still at zero may take this part of the room. */
const SHARE_OF_ZEROS = 0.25;

/** Keeps one metric within the SDK's limit. A series that has been reported once stays, so no counter falls. */
export class SeriesBudget {
  readonly #admitted = new Set<string>();
  readonly #maxNames: () => number;

  constructor(maxNames: () => number) {
    this.#maxNames = maxNames;
  }

  /** The labels under which a value counts. */
  labelsFor(labels: Labels): Labels {
    return this.#admits(labels, 1) ? labels : { ...labels, name: OTHER };
  }

  /** Passes what `read` reports on to `report`, less what there is no room for. */
  collect({ merge }: Polled, read: (report: Report) => void, report: Report): void {
    const series = new Map<string, [number, Labels]>();
    read((value, given) => {
      if (value === 0 && !this.#admits(given, SHARE_OF_ZEROS)) return;
      const labels = this.labelsFor(given);
      const id = JSON.stringify(labels);
      const before = series.get(id)?.[0];
      series.set(id, [
        before === undefined ? value : merge === 'sum' ? before + value : Math[merge](before, value),
        labels,
      ]);
    });
    for (const [value, labels] of series.values()) report(value, labels);
  }

  #admits(labels: Labels, share: number): boolean {
    if (labels.name === undefined) return true;
    const id = JSON.stringify(labels);
    if (this.#admitted.size < this.#maxNames() * SERIES_PER_NAME * share) this.#admitted.add(id);
    return this.#admitted.has(id);
  }
}
