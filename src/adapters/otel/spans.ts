import { type Attributes, context, type Link, type Span, SpanStatusCode, type Tracer, trace } from '@opentelemetry/api';
import { HerdgateError } from '../../base/errors.js';
import type { Cache } from '../../cache-aside/api.js';
import type { Locks } from '../../rebuild-lock/locks.js';
import type { Stop } from '../metrics/sources.js';

/** The outcomes that mark a span as failed. A "not found", a busy lock and a caller who left are no faults. */
const FAULTS = new Set(['failure', 'timeout', 'error']);
const TRACEPARENT = /^00-([\da-f]{32})-([\da-f]{16})-([\da-f]{2})$/;

/** Turns events into spans. Events are raised in their caller's async context, which supplies the parent. */
export class Spans {
  readonly #tracer: Tracer;
  readonly #recordKeys: boolean;

  constructor(tracer: Tracer, recordKeys: boolean) {
    this.#tracer = tracer;
    this.#recordKeys = recordKeys;
  }

  ofCache(cache: Cache): Stop[] {
    const running = new Map<number, Span>();
    return [
      cache.on('loadStart', (event) => {
        const span = this.#tracer.startSpan('herdgate.cache.load', { attributes: this.#about(cache, event) });
        running.set(event.id, span);
        if (!trace.isSpanContextValid(span.spanContext())) return;
        context.with(trace.setSpan(context.active(), span), () => event.trace(traceparentOf(span)));
      }),
      cache.on('load', (event) => {
        const span = running.get(event.id);
        if (span) conclude(span, event).end();
        running.delete(event.id);
      }),
      cache.on('wait', (event) => {
        this.#waited('herdgate.cache.wait', event, event.durationMs, this.#about(cache, event), linksTo(event.link));
      }),
      () => {
        for (const span of running.values()) span.end();
      },
    ];
  }

  ofLocks(locks: Locks): Stop[] {
    return [
      locks.on('wait', (event) => {
        const lock = { 'herdgate.lock.kind': event.kind, 'herdgate.lock.contended': event.contended };
        this.#waited('herdgate.lock.wait', event, event.waitMs, { ...this.#about(locks, event), ...lock }, []);
      }),
    ];
  }

  /** A wait is reported when it is over, so its span is dated back. */
  #waited(name: string, ending: Ending, durationMs: number, attributes: Attributes, links: Link[]): void {
    // Not herdgate's clock: it can run ahead of `performance.now()`, and the SDK would take it for a date in 1970.
    const now = Date.now();
    conclude(this.#tracer.startSpan(name, { startTime: now - durationMs, attributes, links }), ending).end(now);
  }

  #about({ namespace }: Cache | Locks, { name, key }: { name: string; key: string }): Attributes {
    return { 'herdgate.namespace': namespace, 'herdgate.name': name, ...(this.#recordKeys && { 'herdgate.key': key }) };
  }
}

interface Ending {
  outcome: string;
  error?: unknown;
}

/** Only the error's type is recorded: its message can hold the key. */
function conclude(span: Span, { outcome, error }: Ending): Span {
  span.setAttribute('herdgate.outcome', outcome);
  if (!FAULTS.has(outcome)) return span;
  const type = error instanceof HerdgateError ? error.code : error instanceof Error ? error.name : outcome;
  return span.setAttribute('error.type', type).setStatus({ code: SpanStatusCode.ERROR });
}

// Not the app's propagator: the processes of one fleet need not have the same one, or any.
function traceparentOf(span: Span): string {
  const { traceId, spanId, traceFlags } = span.spanContext();
  return `00-${traceId}-${spanId}-${traceFlags.toString(16).padStart(2, '0')}`;
}

function linksTo(traceparent = ''): Link[] {
  const [, traceId, spanId, flags] = TRACEPARENT.exec(traceparent) ?? [];
  return traceId && spanId ? [{ context: { traceId, spanId, traceFlags: Number(`0x${flags}`) } }] : [];
}
