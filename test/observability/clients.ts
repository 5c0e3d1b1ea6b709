// Both metrics clients behind one face, so that one suite runs on each.
import { MeterProvider, MetricReader } from '@opentelemetry/sdk-metrics';
import { instrument } from 'herdgate/otel';
import { type MetricsOptions, registerMetrics } from 'herdgate/prometheus';
import { Registry } from 'prom-client';

export interface Sample {
  name: string;
  labels: Record<string, unknown>;
  value: number;
}

function face(watch: (options: MetricsOptions) => () => void, samples: () => Promise<Sample[]>) {
  const find = async (name: string, labels = {}) =>
    (await samples()).filter(
      (sample) =>
        sample.name === `herdgate_${name}` &&
        Object.entries(labels).every(([label, value]) => sample.labels[label] === value),
    );
  return {
    watch,
    samples,
    find,
    /** The sum over the matching series, or `undefined` if there is none. */
    async value(name: string, labels = {}) {
      const found = await find(name, labels);
      return found.length === 0 ? undefined : found.reduce((sum, { value }) => sum + value, 0);
    },
    /** The values above zero, by one label. */
    by: async (name: string, label: string, labels = {}) =>
      Object.fromEntries((await find(name, labels)).filter((s) => s.value > 0).map((s) => [s.labels[label], s.value])),
  };
}

export function prometheus(registry = new Registry()) {
  return face(
    (options) => registerMetrics(registry, options),
    async () =>
      (await registry.getMetricsAsJSON()).flatMap(({ name, values }) =>
        values.map(({ metricName, labels, value }) => ({ name: metricName ?? name, labels, value })),
      ),
  );
}

class Reader extends MetricReader {
  async onShutdown() {}
  async onForceFlush() {}
}

export function otel() {
  const reader = new Reader();
  const meterProvider = new MeterProvider({ readers: [reader] });
  return face(
    (options) => instrument({ ...options, meterProvider }),
    async () => {
      const { resourceMetrics, errors } = await reader.collect();
      if (errors.length > 0) throw errors[0];
      const metrics = resourceMetrics.scopeMetrics.flatMap((scope) => scope.metrics);
      return metrics.flatMap(({ descriptor: { name }, dataPoints }) =>
        dataPoints.flatMap(({ attributes: labels, value }) =>
          typeof value === 'number'
            ? [{ name, labels, value }]
            : [
                { name: `${name}_count`, labels, value: value.count },
                { name: `${name}_sum`, labels, value: value.sum },
                ...value.buckets.boundaries.concat(Number.POSITIVE_INFINITY).map((le, index) => ({
                  name: `${name}_bucket`,
                  labels: { ...labels, le: Number.isFinite(le) ? le : '+Inf' },
                  value: value.buckets.counts.slice(0, index + 1).reduce((sum, count) => sum + count),
                })),
              ],
        ),
      );
    },
  );
}
