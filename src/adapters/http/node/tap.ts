import type { OutgoingHttpHeaders, ServerResponse } from 'node:http';
import { text, withCacheStatus } from '../headers.js';
import type { Reply, Run } from '../port.js';
import { ABOUT_BODY } from '../reply.js';
import { applyHead, headersOf, messageOf, setHead, setStatus, spellingsOf } from './head.js';
import { isGone } from './request.js';

type Method = (...args: unknown[]) => unknown;
type Methods = Record<'setHeader' | 'writeHead' | 'write' | 'end', Method>;

export type Listener = Pick<Run, 'aside' | 'onHead' | 'onSent' | 'onData' | 'onEnd'>;

/**
 * Sits in a response's chain of methods. It sees the response after later middleware has changed it, and before
 * earlier middleware does. All goes through at once, unless it is told to hold the response back.
 */
export class Tap {
  /** The headers that earlier middleware had set. */
  readonly #earlier: OutgoingHttpHeaders;
  readonly #res: ServerResponse;
  readonly #listener: Listener;
  readonly #outer: Methods;
  readonly #touched = new Set<string>();
  #hasHead = false;
  #hasEnded = false;
  /** Set while the head is being asked for ahead of the body: whether that body is all there is. */
  #probe: { isWhole: boolean } | undefined;
  /** A call is on its way through earlier middleware, which may call the response's methods itself. */
  #isForwarding = false;
  #held: (() => void)[] | undefined;
  #isReplaced = false;

  constructor(res: ServerResponse, listener: Listener) {
    const methods = res as unknown as Methods;
    const { setHeader, writeHead, write, end } = methods;
    this.#earlier = headersOf(res);
    this.#res = res;
    this.#listener = listener;
    this.#outer = { setHeader, writeHead, write, end };
    methods.setHeader = (name, value) => {
      this.#touched.add(String(name).toLowerCase());
      return listener.aside(() => setHeader.call(res, name, value));
    };
    methods.writeHead = this.#writeHead;
    methods.write = (...args) => this.#body('write', args);
    methods.end = (...args) => this.#body('end', args);
  }

  release(): void {
    const held = this.#held ?? [];
    this.#held = undefined;
    for (const call of held) call();
  }

  /** Drops the handler's response, and sends `reply` over the headers that earlier middleware had set. */
  replace(reply: Reply): void {
    const res = this.#res;
    for (const name of res.getHeaderNames()) if (this.#earlier[name] === undefined) res.removeHeader(name);
    for (const [name, value = ''] of Object.entries(this.#earlier)) res.setHeader(name, value);
    setHead(res, reply);
    this.#held = undefined;
    this.#isReplaced = true;
    this.#forward('end', [reply.body]);
  }

  readonly #writeHead = (...args: unknown[]): unknown => {
    const res = this.#res;
    if (this.#hasHead) return this.#sendHead(args);
    applyHead(res, args);
    this.#hasHead = true;
    const headers = headersOf(res);
    const earlier = this.#earlier;
    const written = spellingsOf(res).filter((raw) => {
      const name = raw.toLowerCase();
      return this.#touched.has(name) || text(headers[name]) !== text(earlier[name]);
    });
    const isWhole = this.#probe?.isWhole ?? false;
    const head = { status: res.statusCode, message: messageOf(res), headers, earlier, written, isWhole };
    const { action, cacheStatus } = this.#listener.onHead(head);
    res.setHeader('Cache-Status', withCacheStatus(headers['cache-status'], cacheStatus));
    if (action === 'hold') this.#held = [];
    if (action === 'not-modified') {
      setStatus(res, 304);
      for (const name of ABOUT_BODY) res.removeHeader(name);
    }
    return this.#probe ? res : this.#sendHead([res.statusCode]);
  };

  #sendHead(args: unknown[]): unknown {
    const res = this.#res;
    if (this.#held || (this.#isReplaced && !this.#isForwarding)) return res;
    const result = this.#listener.aside(() => this.#outer.writeHead.apply(res, args));
    this.#listener.onSent(res.statusCode, headersOf(res));
    return result;
  }

  #body(method: 'write' | 'end', args: unknown[]): unknown {
    const res = this.#res;
    if (this.#isForwarding) return this.#outer[method].apply(res, args);
    const [chunk, encoding] = args;
    const isData = typeof chunk === 'string' || chunk instanceof Uint8Array;
    if (!this.#hasHead) this.#askForHead(method === 'end' && isData && chunk.length > 0);
    const wasEnded = this.#hasEnded;
    const wasGone = isGone(res);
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
    const charset = typeof encoding === 'string' ? (encoding as BufferEncoding) : undefined;
    const goOn = isData && this.#listener.onData(typeof chunk === 'string' ? Buffer.from(chunk, charset) : chunk);
    if (method === 'write') return goOn || result;
    this.#hasEnded = true;
    // Node writes no head to a client that has gone, so the hooks of earlier middleware have not run.
    if (wasGone && !res.headersSent) res.writeHead(res.statusCode);
    this.#listener.onEnd();
    return result;
  }

  /**
   * Runs the header hooks of later middleware, and sends nothing yet: Node can then still count the body, and earlier
   * middleware can still change the head.
   */
  #askForHead(isWhole: boolean): void {
    const res = this.#res;
    this.#probe = { isWhole };
    try {
      res.writeHead(res.statusCode);
    } finally {
      this.#probe = undefined;
    }
    (res as unknown as Methods).writeHead = this.#writeHead;
  }

  #forward(method: 'write' | 'end', args: unknown[]): unknown {
    this.#isForwarding = true;
    try {
      return this.#listener.aside(() => this.#outer[method].apply(this.#res, args));
    } finally {
      this.#isForwarding = false;
    }
  }
}
