import { StreamableFile } from '@nestjs/common';
import type { Observable } from 'rxjs';
// As a whole, so that a version that lacks a name gets the module's error, and no SyntaxError.
import * as rxjs from 'rxjs';
import { ignore } from '../../base/errors.js';
import { isStream, Unshared } from '../../cache-aside/calls/decorator/unshared.js';
import { LoadTimeoutError } from '../../cache-aside/errors.js';
import type { Settings } from '../../cache-aside/settings.js';

/** Marks a stored result as what an Observable emitted. The number is the format's version. */
const EMITTED = '~herdgate:emitted:1';

/** With `false`, `values` holds one ordinary result, which happened to have the mark. */
type Envelope = { [EMITTED]: boolean; values: unknown[] };

function isEnvelope(stored: unknown): stored is Envelope {
  return typeof stored === 'object' && stored !== null && EMITTED in stored;
}

/** What is stored for a method's result. */
export async function pack(result: unknown, settings: Settings): Promise<unknown> {
  const emits = rxjs.isObservable(result);
  const values = emits ? await collect(result, settings) : [result];
  const streams = values.map((value) => (value instanceof StreamableFile ? value.getStream() : value)).filter(isStream);
  if (streams.length > 0) throw new Unshared(emits ? rxjs.from(values) : (result as object), streams);
  return emits || isEnvelope(result) ? ({ [EMITTED]: emits, values } satisfies Envelope) : result;
}

export function unpack(stored: unknown): unknown {
  if (!isEnvelope(stored)) return stored;
  return stored[EMITTED] ? rxjs.from(stored.values) : stored.values[0];
}

/** The value that Nest would answer with. */
export function peek(stored: unknown): unknown {
  return isEnvelope(stored) ? stored.values.at(-1) : stored;
}

/** An Observable that stays open after it has emitted is a stream, and each caller subscribes for itself. */
function collect(source: Observable<unknown>, { name, loadTimeoutMs }: Settings): Promise<unknown[]> {
  const stop = new rxjs.Subject<never>();
  // The cache has given up on the load by then, and the subscription must not outlive it.
  const timer = setTimeout(() => stop.error(new LoadTimeoutError(name, loadTimeoutMs)), loadTimeoutMs).unref();
  let check: NodeJS.Immediate | undefined;
  const onValue = (): void => {
    check ??= setImmediate(() => stop.error(new Unshared()));
  };
  return rxjs.lastValueFrom(source.pipe(rxjs.tap(onValue), rxjs.takeUntil(stop), rxjs.toArray())).finally(() => {
    clearTimeout(timer);
    clearImmediate(check);
  });
}

/** Runs an Observable result to its end, and gives one that replays it. Any other result stays as it is. */
export async function finish(pending: unknown): Promise<unknown> {
  const result = await pending;
  return rxjs.isObservable(result) ? rxjs.from(await rxjs.lastValueFrom(result.pipe(rxjs.toArray()))) : result;
}

/** Starts at each subscription, and emits the result, or what the result emits. */
export function observe(start: () => Promise<unknown>): Observable<unknown> {
  return rxjs.defer(start).pipe(rxjs.mergeMap((result) => (rxjs.isObservable(result) ? result : rxjs.of(result))));
}

function toObservable(this: Promise<unknown>): Observable<unknown> {
  // The subscriber gets the error, however late it comes.
  this.catch(ignore);
  // rxjs would take `this` for an Observable again, so it gets a plain promise.
  return observe(() => this.then());
}

function forward(name: 'pipe' | 'subscribe' | 'lift' | 'forEach'): unknown {
  return function (this: Promise<unknown>, ...args: unknown[]): unknown {
    const source = toObservable.call(this);
    return Reflect.apply(source[name], source, args);
  };
}

const [pipe, subscribe, lift, forEach] = (['pipe', 'subscribe', 'lift', 'forEach'] as const).map(forward);

/** For a method that does not declare which it returns: on a hit it does not run, so nothing can find out. */
export function promiseOrObservable(promise: Promise<unknown>): Promise<unknown> {
  const both = promise as Promise<unknown> & Record<string | symbol, unknown>;
  both.pipe = pipe;
  both.subscribe = subscribe;
  both.lift = lift;
  both.forEach = forEach;
  both[rxjs.observable] = toObservable;
  return both;
}
