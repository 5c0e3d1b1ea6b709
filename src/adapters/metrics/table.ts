/** The label value of all names, or namespaces, past the limit. */
export const OTHER = '(other)';

/** A row for each value of one label. Past a limit new values share one row, so ids in names add no more series. */
export class Table<Row> {
  // Looked up on every hit, where a Map is measurably slower. With no prototype, any name is a plain key.
  readonly #rows: Record<string, Row> = Object.create(null);
  readonly #create: (label: string) => Row;
  #size = 0;

  constructor(create: (label: string) => Row) {
    this.#create = create;
  }

  row(label: string, limit: number): Row {
    return this.#rows[label] ?? this.#add(this.#size < limit ? label : OTHER);
  }

  /** The row that a label counts under, if it has been counted. */
  find(label: string): Row | undefined {
    return this.#rows[label] ?? this.#rows[OTHER];
  }

  rows(): Row[] {
    return Object.values(this.#rows);
  }

  #add(label: string): Row {
    if (this.#rows[label] === undefined) this.#size++;
    this.#rows[label] ??= this.#create(label);
    return this.#rows[label];
  }
}
