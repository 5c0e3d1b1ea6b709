import { ChurnMap } from '../base/churn-map.js';
import type { RedisLink } from './link.js';

/** One kind of request that Redis can take many of in one command. */
export interface Batched<Request, Reply> {
  /** The request's first key, which decides its server. */
  keyOf(request: Request): string;
  /** Its `send` takes keys of different groups, as long as they are on one Cluster node. */
  spansSlots?: boolean;
  /** Fewer for requests that keep Redis about as busy as they keep Node, more for cheap ones. Default 64. */
  maxRequests?: number;
  /** The request's size, where it can be large. */
  bytesOf?(request: Request): number;
  /** Sends requests of one group as one command, and resolves to their replies in order. */
  send(requests: Request[]): Promise<Reply[]>;
}

type Resolve<Reply> = (reply: Reply | Promise<never>) => void;

interface Batch<Request, Reply> {
  group: string;
  requests: Request[];
  resolvers: Resolve<Reply>[];
  bytes: number;
}

/** Larger batches gain little, and smaller ones let Redis and Node work at the same time. */
const MAX_REQUESTS = 64;
const MAX_BYTES = 256 * 1024;
/** Bounds the work that one turn of the event loop gets from a burst, and the queue that it builds inside Redis. */
const MAX_IN_FLIGHT = 512;

/** Gathers concurrent requests into few commands. A request on an idle link goes out in the same tick. */
export class Batcher<Request, Reply> {
  readonly #link: RedisLink;
  readonly #kind: Batched<Request, Reply>;
  /** By group or by server: the batch that still takes requests. */
  readonly #open = new ChurnMap<Batch<Request, Reply>>();
  /** Requests that came before the link knew which keys can share a command. */
  #early: [Request, Resolve<Reply> | undefined][] | undefined;
  #queue: Batch<Request, Reply>[] = [];
  #next = 0;
  #inFlight = 0;
  #scheduled = false;

  constructor(link: RedisLink, kind: Batched<Request, Reply>) {
    this.#link = link;
    this.#kind = kind;
  }

  add(request: Request): Promise<Reply> {
    return new Promise((resolve) => this.post(request, resolve));
  }

  /** `add` without a promise. A kind whose `send` answers its requests itself needs no `resolve` either. */
  post(request: Request, resolve?: Resolve<Reply>): void {
    if (this.#early === undefined && this.#link.topology !== undefined) this.#gather(request, resolve);
    else this.#holdUntilDiscovered(request, resolve);
  }

  #holdUntilDiscovered(request: Request, resolve: Resolve<Reply> | undefined): void {
    if (this.#early === undefined) {
      this.#early = [];
      void this.#link.discover(this.#kind.keyOf(request)).then(() => {
        const early = this.#early ?? [];
        this.#early = undefined;
        for (const held of early) this.#gather(...held);
      });
    }
    this.#early.push([request, resolve]);
  }

  #gather(request: Request, resolve: Resolve<Reply> | undefined): void {
    const group = this.#link.isSharded ? this.#groupOf(this.#kind.keyOf(request)) : '';
    const batch = this.#open.get(group) ?? this.#openBatch(group);
    if (resolve) batch.resolvers.push(resolve);
    batch.requests.push(request);
    batch.bytes += this.#kind.bytesOf?.(request) ?? 0;
    if (batch.requests.length === (this.#kind.maxRequests ?? MAX_REQUESTS) || batch.bytes > MAX_BYTES) {
      this.#open.delete(group);
      this.#flush();
    }
  }

  #groupOf(key: string): string {
    return (this.#kind.spansSlots && this.#link.serverOf(key)) || this.#link.groupOf(key);
  }

  #openBatch(group: string): Batch<Request, Reply> {
    const batch = { group, requests: [], resolvers: [], bytes: 0 };
    this.#open.set(group, batch);
    this.#queue.push(batch);
    this.#schedule();
    return batch;
  }

  #schedule(): void {
    if (this.#scheduled) return;
    this.#scheduled = true;
    process.nextTick(this.#onTick);
  }

  /**
   * On a busy link, waits for the other sockets of this loop turn: their requests can ride along.
   * A backlog waits too, so that it yields to the event loop even when Redis fails fast.
   */
  readonly #onTick = (): void => {
    if (this.#inFlight === 0 && this.#queue.length === 1) this.#onSchedule();
    else setImmediate(this.#onSchedule);
  };

  readonly #onSchedule = (): void => {
    this.#scheduled = false;
    this.#flush();
  };

  #flush(): void {
    const { nodes } = this.#link.driver;
    if (nodes) nodes.together(() => this.#sendQueued());
    else this.#sendQueued();
  }

  #sendQueued(): void {
    while (this.#next < this.#queue.length && this.#inFlight < MAX_IN_FLIGHT) {
      this.#send(this.#queue[this.#next++] as Batch<Request, Reply>);
    }
    if (this.#next * 2 >= this.#queue.length) {
      this.#queue = this.#queue.slice(this.#next);
      this.#next = 0;
    }
  }

  #send(batch: Batch<Request, Reply>): void {
    const { group, requests, resolvers } = batch;
    if (this.#open.get(group) === batch) this.#open.delete(group);
    const finish = (replyAt: (index: number) => Reply | Promise<never>): void => {
      if (this.#next < this.#queue.length) this.#schedule();
      this.#inFlight -= requests.length;
      resolvers.forEach((resolve, index) => {
        resolve(replyAt(index));
      });
    };
    this.#inFlight += requests.length;
    this.#kind.send(requests).then(
      (replies) => finish((index) => replies[index] as Reply),
      (error) => finish(() => Promise.reject(error)),
    );
  }
}
