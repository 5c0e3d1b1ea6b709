import { InMemorySpanExporter, NodeTracerProvider, SimpleSpanProcessor } from '@opentelemetry/sdk-trace-node';

/** Sets up the global tracer, as an app does, and keeps the finished spans. */
export function startTracing() {
  const exporter = new InMemorySpanExporter();
  const provider = new NodeTracerProvider({ spanProcessors: [new SimpleSpanProcessor(exporter)] });
  provider.register();
  const tracer = provider.getTracer('app');
  return {
    reset: () => exporter.reset(),
    inSpan: <T>(name: string, work: () => T) =>
      tracer.startActiveSpan(name, async (span) => {
        try {
          return await work();
        } finally {
          span.end();
        }
      }),
    spans: (name: string) =>
      exporter
        .getFinishedSpans()
        .filter((span) => span.name === name)
        .map((span) => ({
          id: span.spanContext().spanId,
          traceId: span.spanContext().traceId,
          parent: span.parentSpanContext?.spanId,
          links: span.links.map(({ context }) => ({ traceId: context.traceId, id: context.spanId })),
          attributes: span.attributes,
          failed: span.status.code === 2,
          ms: span.duration[0] * 1e3 + span.duration[1] / 1e6,
          startedAt: span.startTime[0] * 1e3 + span.startTime[1] / 1e6,
        })),
  };
}
