import type { ICompare, IKeyValue, IRequestOp, IResponseOp, ITxnResponse } from 'etcd3';
import type { Claim, JobRecord } from '../../store.js';
import { decodeClaim, encodeClaim, touchesOf } from '../ordered/format.js';
import type { Entry, Position, Ticket } from '../ordered/session.js';
import { below, bytes, oldestFirst, onlyIf, text } from './keys.js';
import type { Members } from './members.js';

/** What became of a change. */
export interface Outcome {
  /** To the change's last operation. */
  response: IResponseOp;
  revision: bigint;
}

/** What a ticket uses of its session. */
export interface TicketSession {
  readonly members: Members;
  readonly owned: Set<string>;
  lease(): Promise<string>;
  change(operations: IRequestOp[], touches: string[]): Promise<Outcome>;
  evict(entry: IKeyValue): Promise<void>;
  jobKey(key: string): Buffer;
}

/**
 * A claim as the key `<lock>/<lease>.<slot>`. Claims reuse slots, because etcd's index keeps every deleted key until
 * a compaction, and each read of the queue would walk them all. So every write first checks whose the key is.
 */
export class EtcdTicket implements Ticket {
  readonly #session: TicketSession;
  readonly #claim: Claim;
  readonly #lock: string;
  readonly #since = Date.now();
  readonly #value: Buffer;
  /** Empty until the first request. */
  #path = '';
  #ownsSlot = false;
  /** The key's create revision, once a reply has shown it. */
  #created: string | undefined;
  /** The revision at which the queue was last read. */
  #readAt = 0n;
  #stopWatch: (() => void) | undefined;

  constructor(session: TicketSession, claim: Claim, lock: string) {
    this.#session = session;
    this.#claim = claim;
    this.#lock = lock;
    this.#value = encodeClaim(claim, claim.permits, this.#since);
  }

  async enqueue(): Promise<Position> {
    const session = this.#session;
    const lease = await session.lease();
    if (!this.#path) this.#takeSlot(lease);
    const key = bytes(this.#path);
    const isFree = { key, target: 'Create', result: 'Equal', create_revision: 0 } as const;
    const create = onlyIf(isFree, { request_put: { key, value: this.#value, lease } });
    const read = { request_range: below(this.#lock) };
    for (;;) {
      const operations = this.#created === undefined ? [create, read] : [read];
      const { response, revision } = await session.change(operations, [
        this.#lock,
        this.#path,
        ...touchesOf(this.#value),
      ]);
      const queue = oldestFirst(response.response_range);
      const index = queue.findIndex((entry) => entry.key.equals(key));
      const own = queue[index];
      if (own?.value.equals(this.#value)) {
        this.#created = own.create_revision;
        this.#readAt = revision;
        return { ahead: queue.slice(0, index).map(entryOf), fence: BigInt(own.create_revision) };
      }
      this.#created = undefined;
      if (own) await session.evict(own);
    }
  }

  watch(entries: Entry[]): void {
    this.unwatch();
    const paths = entries.map(({ path }) => path);
    const range = paths.length === 1 ? { key: bytes(paths[0] as string) } : below(this.#lock);
    this.#stopWatch = this.#session.members.watch(range, new Set(paths), this.#readAt, () => this.#claim.wake());
  }

  unwatch(): void {
    this.#stopWatch?.();
    this.#stopWatch = undefined;
  }

  async stands(): Promise<boolean> {
    await this.#session.lease();
    const { response } = await this.#session.change([{ request_range: { key: bytes(this.#path) } }], []);
    return response.response_range.kvs.some(({ create_revision }) => create_revision === this.#created);
  }

  async downgrade(): Promise<boolean> {
    const value = encodeClaim(this.#claim, Number.POSITIVE_INFINITY, this.#since);
    const lease = await this.#session.lease();
    return (await this.#ifOwn({ request_put: { key: bytes(this.#path), value, lease } })).succeeded;
  }

  async writeJob(record: JobRecord, retainMs: number): Promise<boolean> {
    const { members } = this.#session;
    const TTL = Math.ceil(retainMs / 1000);
    const { ID: lease } = await members.call(({ leaseClient }, options) => leaseClient.leaseGrant({ TTL }, options));
    const key = this.#session.jobKey(this.#claim.key);
    const success = [{ request_put: { key, value: Buffer.from(JSON.stringify(record)), lease, prev_kv: true } }];
    const { succeeded, responses } = await members.call(({ kv }, options) =>
      kv.txn({ compare: [this.#isOwn()], success }, options),
    );
    const replaced = responses[0]?.response_put.prev_kv?.lease;
    // The write may have been sent twice, and then the record has replaced itself.
    if (replaced && replaced !== lease) await members.revoke(replaced);
    return succeeded;
  }

  async remove(): Promise<void> {
    if (!this.#path) return;
    try {
      await this.#ifOwn({ request_delete_range: { key: bytes(this.#path) } });
    } finally {
      // When a release is repeated, the slot can be another claim's.
      if (this.#ownsSlot) this.#session.owned.delete(this.#path);
      this.#ownsSlot = false;
    }
  }

  #takeSlot(lease: string): void {
    const { owned } = this.#session;
    let slot = 0;
    do this.#path = `${this.#lock}/${lease}.${slot++}`;
    while (owned.has(this.#path));
    owned.add(this.#path);
    this.#ownsSlot = true;
  }

  #isOwn(): ICompare {
    const key = bytes(this.#path);
    if (this.#created === undefined) return { key, target: 'Value', result: 'Equal', value: this.#value };
    return { key, target: 'Create', result: 'Equal', create_revision: this.#created };
  }

  async #ifOwn(operation: IRequestOp): Promise<ITxnResponse> {
    return (
      await this.#session.change(
        [onlyIf(this.#isOwn(), operation)],
        [this.#path, ...touchesOf(operation.request_put?.value)],
      )
    ).response.response_txn;
  }
}

const entryOf = ({ key, value }: IKeyValue): Entry => ({ path: text(key), permits: decodeClaim(value).permits });
