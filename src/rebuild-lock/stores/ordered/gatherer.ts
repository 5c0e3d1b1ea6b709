interface Pending<Request, Reply> {
  request: Request;
  resolve(reply: Reply): void;
  reject(error: unknown): void;
}

/** Well within etcd's 128 operations in a transaction, and small enough for client and server to work at once. */
const MAX_REQUESTS = 32;
const MAX_IN_FLIGHT = 4;

/** Gathers concurrent requests into transactions, so that many locks share one write to the server's log. */
export class Gatherer<Request, Reply> {
  readonly #send: (requests: Request[]) => Promise<Reply[]>;
  readonly #touches: (request: Request) => string[];
  #queue: Pending<Request, Reply>[] = [];
  #inFlight = 0;
  #scheduled = false;

  /** Two requests that touch the same thing never share a transaction. */
  constructor(send: (requests: Request[]) => Promise<Reply[]>, touches: (request: Request) => string[] = () => []) {
    this.#send = send;
    this.#touches = touches;
  }

  add(request: Request): Promise<Reply> {
    this.#schedule();
    return new Promise((resolve, reject) => this.#queue.push({ request, resolve, reject }));
  }

  #schedule(): void {
    if (this.#scheduled) return;
    this.#scheduled = true;
    setImmediate(() => {
      this.#scheduled = false;
      while (this.#queue.length > 0 && this.#inFlight < MAX_IN_FLIGHT) this.#run(this.#take());
    });
  }

  #take(): Pending<Request, Reply>[] {
    const touched = new Set<string>();
    let count = 0;
    for (const { request } of this.#queue) {
      const things = this.#touches(request);
      if (count === MAX_REQUESTS || things.some((thing) => touched.has(thing))) break;
      for (const thing of things) touched.add(thing);
      count++;
    }
    return this.#queue.splice(0, count);
  }

  async #run(batch: Pending<Request, Reply>[]): Promise<void> {
    this.#inFlight++;
    try {
      const replies = await this.#send(batch.map(({ request }) => request));
      for (const [index, { resolve }] of batch.entries()) resolve(replies[index] as Reply);
    } catch (error) {
      // The backlog fails too. Otherwise each batch of it would wait out a timeout of its own.
      for (const { reject } of batch.concat(this.#queue.splice(0))) reject(error);
    }
    this.#inFlight--;
    if (this.#queue.length > 0) this.#schedule();
  }
}
