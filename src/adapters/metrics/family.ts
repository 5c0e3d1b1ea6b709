import type { Client, Labels, Polled } from './definitions.js';
import { type Stop, Watched } from './sources.js';
import { Table } from './table.js';

const MAX_NAMESPACES = 100;

/** One number, or one for each value of the metric's last label. */
type Values = number | Record<string, number>;

interface Labelled {
  labels: Labels;
}

/** The counts of one namespace, which outlast its sources: a counter never falls. */
export interface Namespace<Source, Row> extends Labelled {
  names: Table<Row & Labelled>;
  watched: Watched<Source>;
}

/** What the metrics of caches and of locks have in common: sources by namespace, and a row of counts for each name. */
export class Family<Source extends { namespace: string }, Row> {
  readonly #client: Client;
  readonly #namespaces: Table<Namespace<Source, Row>>;

  constructor(client: Client, createRow: (labels: Labels) => Row) {
    this.#client = client;
    this.#namespaces = new Table((namespace) => ({
      labels: { namespace },
      names: new Table((name) => ({ ...createRow({ namespace, name }), labels: { namespace, name } })),
      watched: new Watched(),
    }));
  }

  watch(source: Source, listen: (namespace: Namespace<Source, Row>) => Stop[]): Stop {
    const namespace = this.#namespaces.row(source.namespace, MAX_NAMESPACES);
    return namespace.watched.add(source, () => listen(namespace));
  }

  /** A metric with series for each namespace. */
  byNamespace(definition: Polled, read: (namespace: Namespace<Source, Row>) => Iterable<[Labels, Values]>): void {
    const last = definition.labels.at(-1) as string;
    this.#client.poll(definition, (report) => {
      for (const namespace of this.#namespaces.rows()) {
        for (const [labels, values] of read(namespace)) {
          if (typeof values === 'number') report(values, labels);
          // Zeros too, since `increase()` cannot see the first sample of a series.
          else for (const [label, value] of Object.entries(values)) report(value, { ...labels, [last]: label });
        }
      }
    });
  }

  /** A metric with series for each name. */
  byName(definition: Polled, read: (row: Row) => Values): void {
    this.byNamespace(definition, ({ names }) => names.rows().map((row) => [row.labels, read(row)]));
  }

  /** A metric that adds up the present state of a namespace's sources. */
  sum(definition: Polled, read: (source: Source) => number): void {
    this.byNamespace(definition, ({ labels, watched }) => [
      [labels, watched.sources().reduce((sum, source) => sum + read(source), 0)],
    ]);
  }
}
