import type { EventEmitter } from 'node:events';

type Listener = Parameters<EventEmitter['on']>[1];

const watches = new WeakMap<EventEmitter, ClientWatch>();

/** What a client's events have said. All links on one client share it, so that the client gets each listener once. */
export class ClientWatch {
  /** The last error since the client was last ready. */
  lastError: Error | undefined;
  readonly #key: EventEmitter;
  readonly #client: EventEmitter;
  readonly #listeners = new Map<string | symbol, Listener>();
  /** Each is called when a connection has become ready, or has been replaced. */
  readonly #members = new Set<() => void>();
  /** By server: how many connections have become ready. */
  readonly #connections = new Map<string, number>();

  private constructor(client: EventEmitter) {
    this.#key = client;
    // Node drops all listeners when an emitter's count of them reaches 0. node-redis hands out views of one emitter
    // that each keep their own count, so taking ours off could take the app's too. This view's count never ends.
    this.#client = Object.assign(Object.create(client), { _eventsCount: Number.POSITIVE_INFINITY });
  }

  /** `attach` is called for the first member, to tell the watch of the client's events. */
  static join(client: EventEmitter, member: () => void, attach: (watch: ClientWatch) => void): ClientWatch {
    const watch = watches.get(client) ?? new ClientWatch(client);
    watches.set(client, watch);
    if (watch.#members.add(member).size === 1) attach(watch);
    return watch;
  }

  /** The last member to leave takes the listeners off the client. */
  leave(member: () => void): void {
    if (!this.#members.delete(member) || this.#members.size > 0) return;
    for (const [event, listener] of this.#listeners) this.#client.off(event, listener);
    watches.delete(this.#key);
  }

  on(event: string | symbol, listener: Listener): void {
    this.#listeners.set(event, listener);
    this.#client.on(event, listener);
  }

  connectionsTo(server: string): number {
    return this.#connections.get(server) ?? 0;
  }

  onConnection(server = ''): void {
    this.lastError = undefined;
    this.#connections.set(server, this.connectionsTo(server) + 1);
    for (const member of this.#members) member();
  }
}
