import { randomInt } from 'node:crypto';
import type { Etcd3, IDuplexStream, ILeaseKeepAliveResponse, IOptions, IWatchCreateRequest } from 'etcd3';
import * as etcd3 from 'etcd3';
import { ignore, StoreUnavailableError, UsageError } from '../../../base/errors.js';
import { within } from '../within.js';
import { text } from './keys.js';

/** How long a waiter sleeps when its watch has broken, so that one which keeps breaking does not spin. */
const REWATCH_MS = 100;
/** The errors that no retry cures. */
const PERMANENT = [
  etcd3.EtcdPermissionDeniedError,
  etcd3.EtcdAuthenticationFailedError,
  etcd3.GRPCInvalidArgumentError,
];
/** Any change of users or roles voids a JWT. Leaving the member logs in again. */
const OLD_LOGIN = /revision (of|in) .*old/;
/** Takes the place of the driver's retries and circuit breakers. */
const PLAIN = { execute: async (call: () => unknown): Promise<unknown> => call() };

export const isLeaseGone = (error: unknown): boolean => (error as Error).cause instanceof etcd3.EtcdLeaseInvalidError;

/**
 * The members of an etcd cluster. It talks to one until it fails, and then to the next. The app's client would pick a member at random for each
 * call, so that with one of three silent, a third of the calls would hang.
 */
export class Members {
  readonly #options: IOptions;
  readonly #hosts: string[];
  readonly #patienceMs: number;
  /** Tells each open watch that its member was given up. */
  readonly #watches = new Set<() => void>();
  #member: Etcd3 | undefined;
  #nextHost: number;
  #isClosed = false;

  constructor(options: IOptions, patienceMs: number) {
    this.#options = options;
    this.#hosts = [options.hosts ?? '127.0.0.1:2379'].flat();
    this.#patienceMs = patienceMs;
    this.#nextHost = randomInt(this.#hosts.length);
  }

  /** Tries each member once, and a lone one twice. So `send` must be safe to repeat. */
  async call<T>(send: (member: Etcd3, options: { deadline: number }) => Promise<T>): Promise<T> {
    for (let tries = 1; ; tries++) {
      const member = this.#current();
      try {
        // The deadline does not cover the driver's login.
        return await within(
          this.#patienceMs,
          'etcd did not answer',
          send(member, { deadline: Date.now() + this.#patienceMs }),
        );
      } catch (cause) {
        const { message } = cause as Error;
        if (PERMANENT.some((type) => cause instanceof type) && !OLD_LOGIN.test(message)) {
          throw new UsageError('INVALID_ARGUMENT', `etcd refused a request: ${message}`, { cause });
        }
        const failure = new StoreUnavailableError(`A request to etcd failed: ${message}`, { cause });
        if (isLeaseGone(failure)) throw failure;
        this.#leave(member);
        if (tries >= Math.max(2, this.#hosts.length)) throw failure;
      }
    }
  }

  keepAlive(ID: string): Promise<ILeaseKeepAliveResponse> {
    return this.call(async (client, options) => {
      const stream = await client.leaseClient.leaseKeepAlive(options);
      return new Promise<ILeaseKeepAliveResponse>((resolve, reject) => {
        stream.on('data', resolve).on('error', reject).write({ ID });
      }).finally(() => stream.end());
    });
  }

  /**
   * Calls `wake` when one of `paths` within `range` changes, or may have since `revision`. Returns how to stop.
   * It asks for no history, which can be compacted away, and which etcd serves only every 100 ms.
   */
  watch(range: IWatchCreateRequest, paths: Set<string>, revision: bigint, wake: () => void): () => void {
    const member = this.#current();
    let stream: IDuplexStream<unknown, unknown> | undefined;
    let timer = setTimeout(() => this.#leave(member), this.#patienceMs).unref();
    const isStopped = (): boolean => !this.#watches.has(onBroken);
    const onBroken = (): void => {
      clearTimeout(timer);
      if (!isStopped()) timer = setTimeout(wake, REWATCH_MS).unref();
    };
    const stop = (): void => {
      this.#watches.delete(onBroken);
      clearTimeout(timer);
      // The driver closes its connections when a stream is cancelled that is still writable.
      stream?.end();
      stream?.cancel();
    };
    const check = async (): Promise<void> => {
      const { kvs } = await this.call(({ kv }, options) => kv.range({ ...range, keys_only: true }, options));
      const unchanged = kvs.filter((kv) => paths.has(text(kv.key)) && BigInt(kv.mod_revision) <= revision);
      if (unchanged.length < paths.size && !isStopped()) wake();
    };
    this.#watches.add(onBroken);
    member.watchClient.watch().then((opened) => {
      stream = opened.on('error', onBroken).on('end', onBroken);
      if (isStopped()) return stop();
      opened.on('data', ({ header, created, canceled, events }) => {
        if (isStopped() || member !== this.#member) return;
        if (canceled) return onBroken();
        if (created) clearTimeout(timer);
        if (created && BigInt(header.revision) > revision) check().catch(onBroken);
        if (events.some(({ kv }) => paths.has(text(kv.key)))) wake();
      });
      opened.write({ create_request: range });
    }, onBroken);
    return stop;
  }

  /** For a lease that would run out by itself anyway. */
  async revoke(ID: string): Promise<void> {
    await this.call(({ leaseClient }, options) => leaseClient.leaseRevoke({ ID }, options)).catch(ignore);
  }

  close(): void {
    this.#isClosed = true;
    if (this.#member) this.#leave(this.#member);
  }

  #current(): Etcd3 {
    if (this.#isClosed) throw new StoreUnavailableError('The etcd session has ended');
    this.#member ??= new etcd3.Etcd3({
      ...this.#options,
      hosts: this.#hosts[this.#nextHost++ % this.#hosts.length] as string,
      faultHandling: { global: PLAIN, host: () => PLAIN } as unknown as IOptions['faultHandling'],
      // By default gRPC would hand a new client the silent socket of the old one.
      grpcOptions: { ...this.#options.grpcOptions, 'grpc.use_local_subchannel_pool': 1 },
    });
    return this.#member;
  }

  #leave(member: Etcd3): void {
    if (member !== this.#member) return;
    this.#member = undefined;
    member.close();
    for (const onBroken of this.#watches) onBroken();
  }
}
