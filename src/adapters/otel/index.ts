import { type Meter, type MeterProvider, metrics, type TracerProvider, trace } from '@opentelemetry/api';
import { flag } from '../../base/options.js';
import { BUCKETS, type Client } from '../metrics/definitions.js';
import { createMetrics, type Feed } from '../metrics/metrics.js';
import { type MetricsOptions, resolveSources, stopAll, Watched, withMethod } from '../metrics/sources.js';
import { Spans } from './spans.js';

/** Options of `instrument`. */
export interface InstrumentOptions extends MetricsOptions {
  /** Default: the global one, which has to be set by now. */
  meterProvider?: MeterProvider | undefined;
  /** Default: the global one. */
  tracerProvider?: TracerProvider | undefined;
  /** Puts the key on each span. Default false, since keys can hold personal data or tokens. */
  recordKeys?: boolean | undefined;
}

const SCOPE = 'herdgate';
const feeds = new WeakMap<MeterProvider, Feed>();
const traced = new WeakMap<TracerProvider, Watched<object>>();

/**
 * Reports a cache, locks or both to OpenTelemetry: the metrics of `herdgate/prometheus`, and spans for loads and waits.
 * Call it again for more of them. Returns a function that stops the watching.
 */
export function instrument(options: InstrumentOptions): () => void {
  const { meterProvider, tracerProvider, recordKeys, ...sources } = resolveSources(
    options,
    { meterProvider: metrics.getMeterProvider(), tracerProvider: trace.getTracerProvider(), recordKeys: false },
    {
      meterProvider: withMethod<MeterProvider>('getMeter', 'a MeterProvider'),
      tracerProvider: withMethod<TracerProvider>('getTracer', 'a TracerProvider'),
      recordKeys: flag,
    },
  );
  const feed = feeds.get(meterProvider) ?? createMetrics(clientOf(meterProvider.getMeter(SCOPE)));
  feeds.set(meterProvider, feed);
  const watched = traced.get(tracerProvider) ?? new Watched();
  traced.set(tracerProvider, watched);

  const { cache, locks } = sources;
  const spans = new Spans(tracerProvider.getTracer(SCOPE), recordKeys);
  return stopAll([
    feed(sources),
    cache && watched.add(cache, () => spans.ofCache(cache)),
    locks && watched.add(locks, () => spans.ofLocks(locks)),
  ]);
}

/** The names are those of Prometheus, so that one dashboard serves both ways of getting there. */
function clientOf(meter: Meter): Client {
  return {
    poll({ name, help, type }, read) {
      const options = { description: help, unit: name.endsWith('_bytes') ? 'By' : '' };
      const metric =
        type === 'counter' ? meter.createObservableCounter(name, options) : meter.createObservableGauge(name, options);
      metric.addCallback((result) => read((value, labels) => result.observe(value, labels)));
    },
    histogram({ name, help }) {
      const advice = { explicitBucketBoundaries: [...BUCKETS] };
      const histogram = meter.createHistogram(name, { description: help, unit: 's', advice });
      return (labels) => (seconds) => histogram.record(seconds, labels);
    },
  };
}
