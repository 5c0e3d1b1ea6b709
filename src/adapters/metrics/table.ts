/** The label value of all names, or namespaces, past the limit. */
const OTHER = '(other)';

/** A row for each value of one label. Past a limit new values share one row, so ids in names add no more series. */
export class Table<Row> {
  readonly #rows = new Map<string, Row>();
  readonly #create: (label: string) => Row;

  constructor(create: (label: string) => Row) {
    this.#create = create;
  }

  row(label: string, limit: number): Row {
    return this.#rows.get(label) ?? this.#add(this.#rows.size < limit ? label : OTHER);
  }

  /** The row that a label counts under, if it has been counted. */
  find(label: string): Row | undefined {
    return this.#rows.get(label) ?? this.#rows.get(OTHER);
  }

  rows(): Iterable<Row> {
    return this.#rows.values();
  }

  #add(label: string): Row {
    const row = this.#rows.get(label) ?? this.#create(label);
    this.#rows.set(label, row);
    return row;
  }
}
