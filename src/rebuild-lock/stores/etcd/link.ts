import type {
  ICompare,
  IDuplexStream,
  IKeyValue,
  ILeaseKeepAliveResponse,
  IRangeResponse,
  IRequestOp,
  IWatchCreateRequest,
  Namespace,
} from 'etcd3';
import { HerdgateError, ignore, StoreUnavailableError, UsageError } from '../../../base/errors.js';
import { within } from '../ordered/session.js';

/** How long a waiter sleeps when its watch has broken, so that one which keeps breaking does not spin. */
const REWATCH_MS = 100;
/** The driver's errors that no retry cures. They go by name, since the driver is the app's to load. */
const PERMANENT = /^(EtcdPermissionDenied|EtcdAuthenticationFailed|GRPCInvalidArgument|ClientClosed)Error$/;

/** Keys are held as latin1 text, which keeps every byte of a namespace's prefix. */
export const bytes = (path: string): Buffer => Buffer.from(path, 'latin1');
export const text = (key: Buffer): string => key.toString('latin1');
/** The keys below `parent/`. In ASCII, 0 follows the slash. */
export const below = (parent: string): { key: Buffer; range_end: Buffer } => ({
  key: bytes(`${parent}/`),
  range_end: bytes(`${parent}0`),
});
export const onlyIf = (condition: ICompare, operation: IRequestOp): IRequestOp => ({
  request_txn: { compare: [condition], success: [operation] },
});
export const oldestFirst = ({ kvs }: IRangeResponse): IKeyValue[] =>
  kvs.sort((a, b) => Number(a.create_revision) - Number(b.create_revision));
export const isLeaseGone = (error: unknown): boolean =>
  (error as Error).cause?.constructor.name === 'EtcdLeaseInvalidError';

/** The app's client, with a bound on every call. */
export class Link {
  readonly #client: Namespace;
  readonly #patienceMs: number;
  /** The driver repeats a failed call on another member. Each attempt reads a deadline of its own from this. */
  readonly #options: { readonly deadline: number };

  constructor(client: Namespace, patienceMs: number) {
    this.#client = client;
    this.#patienceMs = patienceMs;
    this.#options = {
      get deadline() {
        return Date.now() + patienceMs;
      },
    };
  }

  async call<T>(send: (client: Namespace, options: { deadline: number }) => Promise<T>): Promise<T> {
    try {
      // The deadline does not cover the driver's login, nor its wait for a circuit breaker's probe.
      return await within(this.#patienceMs * 3, 'etcd', send(this.#client, this.#options));
    } catch (cause) {
      if (cause instanceof HerdgateError) throw cause;
      const { message, constructor: type } = cause as Error;
      if (PERMANENT.test(type.name)) throw new UsageError('INVALID_ARGUMENT', `etcd refused: ${message}`, { cause });
      throw new StoreUnavailableError(`etcd failed a request: ${message}`, { cause });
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
    let stream: IDuplexStream<unknown, unknown> | undefined;
    let isStopped = false;
    let timer = setTimeout(wake, this.#patienceMs).unref();
    const onBroken = (): void => {
      clearTimeout(timer);
      if (!isStopped) timer = setTimeout(wake, REWATCH_MS).unref();
    };
    const stop = (): void => {
      isStopped = true;
      clearTimeout(timer);
      // The driver counts the cancelling of a stream that is still writable as a failure of the member.
      stream?.end();
      stream?.cancel();
    };
    const check = async (): Promise<void> => {
      const { kvs } = await this.call(({ kv }, options) => kv.range({ ...range, keys_only: true }, options));
      const unchanged = kvs.filter((kv) => paths.has(text(kv.key)) && BigInt(kv.mod_revision) <= revision);
      if (unchanged.length < paths.size && !isStopped) wake();
    };
    this.#client.watchClient.watch().then((opened) => {
      stream = opened.on('error', onBroken).on('end', onBroken);
      if (isStopped) return stop();
      opened.on('data', ({ header, created, canceled, events }) => {
        if (isStopped) return;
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
}
