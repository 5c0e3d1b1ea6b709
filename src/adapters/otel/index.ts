import type { Meter, MeterProvider, TracerProvider } from '@opentelemetry/api';
// A named import of `metrics` would be a SyntaxError with a version that lacks it.
import * as api from '@opentelemetry/api';
import { unsupportedPeer } from '../../base/errors.js';
import { flag } from '../../base/options.js';
import { BUCKETS, type Client } from '../metrics/definitions.js';
import { createMetrics, type Feed } from '../metrics/metrics.js';
import {
  DEFAULT_MAX_NAMES,
  type MetricsOptions,
  resolveSources,
  stopAll,
  Watched,
  withMethod,
} from '../metrics/sources.js';
import { SeriesBudget } from './series.js';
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
  const { metrics, trace } = api;
  if (metrics === undefined) throw unsupportedPeer('herdgate/otel', '@opentelemetry/api', '1.3');
  const { meterProvider, tracerProvider, recordKeys, ...sources } = resolveSources(
    options,
    { meterProvider: metrics.getMeterProvider(), tracerProvider: trace.getTracerProvider(), recordKeys: false },
    {
      meterProvider: withMethod<MeterProvider>('getMeter', 'a MeterProvider'),
      tracerProvider: withMethod<TracerProvider>('getTracer', 'a TracerProvider'),
      recordKeys: flag,
    },
  );
  const feed = feeds.get(meterProvider) ?? feedOf(meterProvider.getMeter(SCOPE));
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

function feedOf(meter: Meter): Feed {
  let maxNames = DEFAULT_MAX_NAMES;
  const feed = createMetrics(clientOf(meter, () => maxNames));
  return (sources) => {
    maxNames = Math.max(maxNames, sources.maxNames);
    return feed(sources);
  };
}

/** The names are those of Prometheus, so that one dashboard serves both ways of getting there. */
function clientOf(meter: Meter, maxNames: () => number): Client {
  return {
    poll(definition, read) {
      const { name, help, type } = definition;
      const budget = new SeriesBudget(maxNames);
      const options = { description: help, unit: name.endsWith('_bytes') ? 'By' : '' };
      const metric =
        type === 'counter' ? meter.createObservableCounter(name, options) : meter.createObservableGauge(name, options);
      metric.addCallback((result) =>
        budget.collect(definition, read, (value, labels) => result.observe(value, labels)),
      );
    },
    histogram({ name, help }) {
      const advice = { explicitBucketBoundaries: [...BUCKETS] };
      const histogram = meter.createHistogram(name, { description: help, unit: 's', advice });
      const budget = new SeriesBudget(maxNames);
      return (given) => {
        const labels = budget.labelsFor(given);
        return (seconds) => histogram.record(seconds, labels);
      };
    },
  };
}
