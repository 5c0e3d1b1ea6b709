import type { OutgoingHttpHeaders, ServerResponse } from 'node:http';
import { applyHead, snapshot, text } from './headers.js';
import { setStatus } from './reply.js';
import type { Head } from './stored.js';

type Method = (...args: unknown[]) => unknown;
type Methods = Record<'setHeader' | 'writeHead' | 'write' | 'end', Method>;

/** Hears what a handler sends. */
export interface Listener {
  /** The head is complete, and can still be changed. */
  onHead(head: Head): void;
  /** The head has gone out. */
  onSent(): void;
  /** Returns whether the handler should go on without waiting for its client. */
  onData(chunk: string | Uint8Array, encoding: BufferEncoding | undefined): boolean;
  onEnd(): void;
}

/**
 * Sits in a response's chain of methods. It sees the response after later middleware has changed it, and before
 * earlier middleware does. All goes through at once, unless it is told to hold the response back.
 */
export class Tap {
  /** The headers that earlier middleware had set. */
  readonly earlier: OutgoingHttpHeaders;
  readonly #res: ServerResponse;
  readonly #listener: Listener;
  readonly #outer: Methods;
  readonly #touched = new Set<string>();
  #hasHead = false;
  #hasEnded = false;
  #isProbing = false;
  /** A call is on its way through earlier middleware, which may call the response's methods itself. */
  #isForwarding = false;
  #held: (() => void)[] | undefined;
  #isReplaced = false;

  constructor(res: ServerResponse, listener: Listener) {
    const methods = res as unknown as Methods;
    const { setHeader, writeHead, write, end } = methods;
    this.earlier = snapshot(res);
    this.#res = res;
    this.#listener = listener;
    this.#outer = { setHeader, writeHead, write, end };
    methods.setHeader = (name, value) => {
      this.#touched.add(String(name).toLowerCase());
      return setHeader.call(res, name, value);
    };
    methods.writeHead = this.#writeHead;
    methods.write = (...args) => this.#body('write', args);
    methods.end = (...args) => this.#body('end', args);
  }

  get isHolding(): boolean {
    return this.#held !== undefined;
  }

  /** Call from `onHead`, and follow with `release` or `replace`. */
  hold(): void {
    this.#held = [];
  }

  release(): void {
    const held = this.#held ?? [];
    this.#held = undefined;
    for (const call of held) call();
  }

  /** Drops the handler's response, and sends the one that `prepare` sets up. */
  replace(prepare: () => Uint8Array): void {
    this.restore();
    const body = prepare();
    this.#held = undefined;
    this.#isReplaced = true;
    this.#forward('end', [body]);
  }

  /** Puts the headers back as earlier middleware left them. */
  restore(): void {
    const res = this.#res;
    for (const name of res.getHeaderNames()) if (this.earlier[name] === undefined) res.removeHeader(name);
    for (const [name, value = ''] of Object.entries(this.earlier)) res.setHeader(name, value);
    setStatus(res, 200);
  }

  readonly #writeHead = (...args: unknown[]): unknown => {
    const res = this.#res;
    if (this.#hasHead) return this.#sendHead(args);
    applyHead(res, args);
    this.#hasHead = true;
    const headers = snapshot(res);
    // Node has had this method since 15.13, but declares it only for requests.
    const written = (res as unknown as { getRawHeaderNames(): string[] }).getRawHeaderNames().filter((raw) => {
      const name = raw.toLowerCase();
      return this.#touched.has(name) || text(headers[name]) !== text(this.earlier[name]);
    });
    this.#listener.onHead({ status: res.statusCode, message: res.statusMessage || undefined, headers, written });
    return this.#isProbing ? res : this.#sendHead([res.statusCode]);
  };

  #sendHead(args: unknown[]): unknown {
    if (this.#held || (this.#isReplaced && !this.#isForwarding)) return this.#res;
    const result = this.#outer.writeHead.apply(this.#res, args);
    this.#listener.onSent();
    return result;
  }

  #body(method: 'write' | 'end', args: unknown[]): unknown {
    const res = this.#res;
    if (this.#isForwarding) return this.#outer[method].apply(res, args);
    if (!this.#hasHead) this.#probe();
    const [chunk, encoding] = args;
    const wasEnded = this.#hasEnded;
    let result: unknown = method === 'end' ? res : true;
    if (this.#held || this.#isReplaced) {
      const callback = args.find((argument) => typeof argument === 'function');
      if (callback) process.nextTick(callback);
      if (!wasEnded)
        this.#held?.push(() =>
          this.#forward(
            method,
            args.filter((argument) => argument !== callback),
          ),
        );
    } else {
      result = this.#forward(method, args);
    }
    if (wasEnded) return result;
    const isData = typeof chunk === 'string' || chunk instanceof Uint8Array;
    const goOn =
      isData && this.#listener.onData(chunk, typeof encoding === 'string' ? (encoding as 'utf8') : undefined);
    if (method === 'write') return goOn || result;
    this.#hasEnded = true;
    this.#listener.onEnd();
    return result;
  }

  /**
   * Runs the header hooks of later middleware, and sends nothing yet: Node can then still count the body, and earlier
   * middleware can still change the head.
   */
  #probe(): void {
    const res = this.#res;
    this.#isProbing = true;
    try {
      res.writeHead(res.statusCode);
    } finally {
      this.#isProbing = false;
    }
    (res as unknown as Methods).writeHead = this.#writeHead;
  }

  #forward(method: 'write' | 'end', args: unknown[]): unknown {
    this.#isForwarding = true;
    try {
      return this.#outer[method].apply(this.#res, args);
    } finally {
      this.#isForwarding = false;
    }
  }
}
