// All that the HTTP core knows of a framework. A new adapter implements `Port`, and hands each request to `serve`.
import type { OutgoingHttpHeaders } from 'node:http';
import type { RequestHeaders } from './headers.js';
import type { Reads } from './reads.js';

export type Header = readonly [name: string, value: string | readonly string[]];

/** The call with which a handler sent its body, where a hit has to make that call again. */
export interface Sending {
  method: 'json' | 'send';
  form: 'json' | 'text' | 'bytes';
  /** The ETag is the handler's, not one that the framework made from the body. */
  hasOwnEtag: boolean;
}

/** A response that the cache gives. It is laid over the headers that earlier middleware has set. */
export interface Reply {
  status: number;
  message: string | undefined;
  /** The earlier headers to take away. */
  removed: readonly string[];
  headers: readonly Header[];
  /** Text goes out as UTF-8. */
  body: Buffer | string;
  sending: Sending | undefined;
}

/** A response's head as the handler left it. */
export interface Head {
  status: number;
  message: string | undefined;
  headers: OutgoingHttpHeaders;
  /** The headers that earlier middleware had set. */
  earlier: OutgoingHttpHeaders;
  /** The headers that the handler set, as it spelled them. */
  written: string[];
  /** The handler has given all of its body at once. */
  isWhole: boolean;
}

/** What becomes of the handler's own response: it goes out, turns into a 304, or waits for `send` or `release`. */
export interface Ruling {
  action: 'send' | 'not-modified' | 'hold';
  /** To add to the response's Cache-Status. */
  cacheStatus: string;
}

/** Hears how a handler's run goes. */
export interface Run {
  readonly reads: Reads;
  /** Resolves once the cache needs no more of the response. */
  readonly settled: Promise<void>;
  /** Runs hooks of earlier middleware. They are no part of the load: neither their reads nor their cached calls count. */
  aside<T>(task: () => T): T;
  /** The head is complete, and can still be changed. */
  onHead(head: Head): Ruling;
  /** Earlier middleware has had its last word on the head, which is when a session sets its cookie. */
  onSent(status: number, headers: OutgoingHttpHeaders): void;
  /** Returns whether others wait for the body, so that the handler should not wait for its own client. */
  onData(chunk: Uint8Array): boolean;
  /** `isFaithful` says whether the body is what the handler gave, where hooks could have changed it on the way. */
  onEnd(sending?: Sending, isFaithful?: (body: Buffer | undefined) => boolean): void;
  /** The handler threw, or passed an error on. */
  onError(error: unknown): void;
  /** The response is for this request alone. `reason` is a token for Cache-Status. */
  refuse(reason: string): void;
}

/** The run of a cache further out, which this request is part of. */
export interface OuterRun extends Run {
  readonly isFront: boolean;
  readonly tags: readonly string[];
  /** Keeps the run open until the inner cache's call has ended, which is when the run learns what that was built from. */
  waitFor(innerCall: Promise<void>): void;
}

/** One GET or HEAD request, and the way to answer it. */
export interface Port {
  /** What the functions among the options are called with. */
  readonly args: unknown[];
  readonly method: string;
  /** The path and query. */
  readonly url: string;
  /** The scheme and host, and whatever else the framework routes by. */
  readonly address: string;
  readonly headers: RequestHeaders;
  readonly outer: OuterRun | undefined;
  /** Whether another response can take the place of one that the handler has begun. */
  readonly canReplace: boolean;
  /** Whether the client has left. */
  readonly isGone: boolean;
  onGone(listener: () => void): void;
  /** A response header that earlier middleware has set. */
  earlierHeader(name: string): OutgoingHttpHeaders[string];
  /** What earlier middleware has put on the request, by a name from fields.ts. */
  field(name: string): unknown;
  /** Takes query parameters out of what the handler sees. */
  hideQuery(isIgnored: (name: string) => boolean): void;
  /** Runs the handler, and tells `run` what it reads and sends. The handler must not see the request's conditions. */
  record(run: OuterRun): void;
  /** Runs the handler, with no recording. */
  pass(cacheStatus: string): void;
  /** Answers, in place of the handler's response if that is being held. */
  send(reply: Reply): void;
  /** Lets the handler's response go, if it is being held. */
  release(): void;
  /** Hands an error to the framework, before the handler has run. */
  fail(error: unknown): void;
}
