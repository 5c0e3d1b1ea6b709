import { Counter, Gauge, Histogram, type Registry } from 'prom-client';
import { describe, UsageError } from '../../base/errors.js';
import { BUCKETS, CACHE, type Client } from '../metrics/definitions.js';
import { createMetrics, type Feed } from '../metrics/metrics.js';
import { type MetricsOptions, resolveSources } from '../metrics/sources.js';

export type { MetricsOptions };

/** A registry of either content type. prom-client 14 has no name for that. */
type AnyRegistry = Pick<Registry, 'getSingleMetric' | 'registerMetric'>;

// Kept on one of the metrics, so that it goes with `registry.clear()`, and both builds of the package find it.
const FEED = Symbol.for('herdgate.metrics');

/**
 * Reports a cache, locks or both in a prom-client registry. Call it again for more of them: those with the same
 * namespace add up. Returns a function that stops the watching; the counters keep what they have counted.
 */
export function registerMetrics(registry: AnyRegistry, options: MetricsOptions): () => void {
  if (typeof registry?.getSingleMetric !== 'function') {
    const message = `The first argument must be a prom-client Registry, but is ${describe(registry)}`;
    throw new UsageError('INVALID_ARGUMENT', message);
  }
  const sources = resolveSources(options, {}, {});
  const holder = (): { [FEED]?: Feed } | undefined => registry.getSingleMetric(CACHE.calls.name) as object | undefined;
  const feed = holder()?.[FEED] ?? createMetrics(clientOf(registry));
  Object.assign(holder() as object, { [FEED]: feed });
  return feed(sources);
}

function clientOf(registry: AnyRegistry): Client {
  const registers = [registry as Registry];
  return {
    poll({ name, help, labels, type, merge }, read) {
      const metric: Counter | Gauge = new (type === 'counter' ? Counter : Gauge)({
        name,
        help,
        labelNames: labels,
        registers,
        aggregator: merge,
        collect() {
          metric.reset();
          read((value, series) => metric.inc(series, value));
        },
      });
    },
    histogram({ name, help, labels }) {
      const histogram = new Histogram({ name, help, labelNames: labels, registers, buckets: [...BUCKETS] });
      return (series) => {
        histogram.zero(series);
        return (seconds) => histogram.observe(series, seconds);
      };
    },
  };
}
