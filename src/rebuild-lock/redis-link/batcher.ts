import type { RedisLink } from './link.js';

/** One kind of request that Redis can take many of in one command. */
export interface Batched<Request, Reply> {
  /** The request's first key, which decides its Cluster slot. */
  keyOf(request: Request): string;
  /** Its `send` takes keys of different slots, as long as they are on one server. */
  spansSlots?: boolean;
  /** Fewer for requests that keep Redis about as busy as they keep Node, more for cheap ones. Default 64. */
  maxRequests?: number;
  /** The request's size, where it can be large. */
  bytesOf?(request: Request): number;
  /** Sends requests of one slot as one command, and resolves to their replies in order. */
  send(requests: Request[]): Promise<Reply[]>;
}

type Group = number | string;

interface Batch<Request, Reply> {
  group: Group;
  requests: Request[];
  resolvers: ((reply: Reply | Promise<never>) => void)[];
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
  /** By slot or by server: the batch that still takes requests. */
  readonly #open: Record<Group, Batch<Request, Reply> | undefined> = {};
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
  post(request: Request, resolve?: (reply: Reply | Promise<never>) => void): void {
    const group = this.#link.client.isCluster ? this.#groupOf(this.#kind.keyOf(request)) : 0;
    const batch = this.#open[group] ?? this.#openBatch(group);
    if (resolve) batch.resolvers.push(resolve);
    batch.requests.push(request);
    batch.bytes += this.#kind.bytesOf?.(request) ?? 0;
    if (batch.requests.length === (this.#kind.maxRequests ?? MAX_REQUESTS) || batch.bytes > MAX_BYTES) {
      this.#open[group] = undefined;
      this.#flush();
    }
  }

  #groupOf(key: string): Group {
    return (this.#kind.spansSlots && this.#link.serverOf(key)) || this.#link.slot(key);
  }

  #openBatch(group: Group): Batch<Request, Reply> {
    const batch = { group, requests: [], resolvers: [], bytes: 0 };
    this.#open[group] = batch;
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
    if (this.#link.client.isCluster) this.#link.together(() => this.#sendQueued());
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
    if (this.#open[group] === batch) this.#open[group] = undefined;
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
