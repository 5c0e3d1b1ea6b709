import type { IKeyValue, IOptions, IRequestOp, IResponseOp } from 'etcd3';
import type { Clock } from '../../../base/clock.js';
import { ignore, StoreUnavailableError } from '../../../base/errors.js';
import type { Claim, JobRecord } from '../../store.js';
import { decodeClaim, nodeName, ROOT } from '../ordered/format.js';
import { Gatherer } from '../ordered/gatherer.js';
import { type FoundClaim, Session, type Ticket } from '../ordered/session.js';
import { below, bytes, oldestFirst, onlyIf, text } from './keys.js';
import { isLeaseGone, Members } from './members.js';
import { EtcdTicket, type Outcome, type TicketSession } from './ticket.js';

interface Change {
  operations: IRequestOp[];
  /** etcd refuses two writes to one key in a transaction, and two new keys of one lock would share a revision. */
  touches: string[];
}

/** The last confirmed heartbeat may be this share of the TTL old. Holders count on the rest. */
const STALE_SHARE = 1 / 4;
const LIST_PAGE = 1000;

/** An etcd lease. */
export class EtcdSession extends Session implements TicketSession {
  readonly members: Members;
  /** The keys that claims are using. Any other key under the lease is left over. */
  readonly owned = new Set<string>();
  readonly #root: string;
  readonly #locks: string;
  readonly #gatherer = new Gatherer<Change, Outcome>(
    (changes) => this.#commitTogether(changes),
    ({ touches }) => touches,
  );
  #id: string | undefined;
  #ttlMs = this.askedMs;
  /** When the last confirmed grant or keep-alive was sent. */
  #renewedAt = 0;
  #renewing: Promise<string> | undefined;
  #isSweeping = false;

  constructor(options: IOptions, prefix: Buffer, askedMs: number, clock: Clock) {
    super(askedMs, clock);
    this.members = new Members(options, this.patienceMs);
    this.#root = text(prefix) + ROOT;
    this.#locks = `${this.#root}/locks/`;
  }

  get leaseMs(): number {
    return this.#ttlMs * (1 - STALE_SHARE);
  }

  ticket(claim: Claim): Ticket {
    return new EtcdTicket(this, claim, this.#locks + nodeName(claim.key));
  }

  async readQueue(name: string): Promise<FoundClaim[]> {
    const range = await this.members.call(({ kv }, options) => kv.range(below(this.#locks + name), options));
    return oldestFirst(range).map((entry) => ({ ...decodeClaim(entry.value), remove: () => this.evict(entry) }));
  }

  async lockNames(start: string, after: string | undefined): Promise<string[]> {
    const key = after === undefined ? bytes(this.#locks + start) : below(this.#locks + after).range_end;
    const range = { key, range_end: bytes(`${this.#locks + start}\xff`), keys_only: true, limit: LIST_PAGE };
    const { kvs } = await this.members.call(({ kv }, options) => kv.range(range, options));
    return [...new Set(kvs.map(({ key }) => text(key).slice(this.#locks.length).split('/')[0] as string))];
  }

  async readJob(key: string): Promise<JobRecord | undefined> {
    const { kvs } = await this.members.call(({ kv }, options) => kv.range({ key: this.jobKey(key) }, options));
    const [record] = kvs;
    return record && JSON.parse(record.value.toString());
  }

  jobKey(key: string): Buffer {
    return bytes(`${this.#root}/jobs/${nodeName(key)}`);
  }

  /** The lease's id, at a time when it is sure to last for `leaseMs`. */
  async lease(): Promise<string> {
    let id = this.#id;
    // A renewal that was under way before this call can be too old by the time it is confirmed.
    const oldest = this.clock.now() - this.#ttlMs * STALE_SHARE;
    while (id === undefined || this.#renewedAt < oldest) id = await this.#renew();
    return id;
  }

  change(operations: IRequestOp[], touches: string[]): Promise<Outcome> {
    return this.#gatherer.add({ operations, touches });
  }

  /** Removes a key unless it was written since it was read. */
  async evict({ key, mod_revision }: IKeyValue): Promise<void> {
    const isSame = { key, target: 'Mod', result: 'Equal', mod_revision } as const;
    await this.change([onlyIf(isSame, { request_delete_range: { key } })], [text(key)]);
  }

  protected get beatMs(): number {
    return this.#ttlMs / 8;
  }

  protected async beat(): Promise<void> {
    if (this.#id === undefined) return;
    this.#sweep(await this.#renew()).catch(ignore);
  }

  protected async dispose(): Promise<void> {
    if (this.#id !== undefined) await this.members.revoke(this.#id);
    this.members.close();
  }

  #renew(): Promise<string> {
    const sentAt = this.clock.now();
    this.#renewing ??= (this.#id === undefined ? this.#grant() : this.#keepAlive(this.#id))
      .then((id) => {
        this.#renewedAt = sentAt;
        return id;
      })
      .finally(() => {
        this.#renewing = undefined;
      });
    return this.#renewing;
  }

  async #grant(): Promise<string> {
    const asked = { TTL: this.askedMs / 1000 };
    const { ID, TTL } = await this.members.call(({ leaseClient }, options) => leaseClient.leaseGrant(asked, options));
    this.#id = ID;
    this.#ttlMs = Number(TTL) * 1000;
    return ID;
  }

  async #keepAlive(id: string): Promise<string> {
    const { TTL, header } = await this.members.keepAlive(id);
    if (Number(TTL) <= 0) throw this.#expire();
    // A deposed leader confirms keep-alives until it finds out. A read needs a majority, and shows the true term.
    const read = await this.members.call(({ kv }, options) => kv.range({ key: bytes(`${this.#root}/`) }, options));
    if (read.header.raft_term !== header.raft_term) throw new StoreUnavailableError('etcd is changing its leader');
    return id;
  }

  #expire(): Error {
    const expired = new StoreUnavailableError('The etcd lease has expired');
    this.end(expired);
    return expired;
  }

  /** A release can fail, and a write that timed out can land after its release. The lease must not keep such keys. */
  async #sweep(ID: string): Promise<void> {
    if (this.#isSweeping) return;
    this.#isSweeping = true;
    try {
      const { keys } = await this.members.call(({ leaseClient }, options) =>
        leaseClient.leaseTimeToLive({ ID, keys: true }, options),
      );
      const visit = async (key: Buffer): Promise<void> => {
        const { response } = await this.change([{ request_range: { key } }], []);
        const [left] = response.response_range.kvs;
        if (left && !this.owned.has(text(key))) await this.evict(left);
      };
      await Promise.all(keys.filter((key) => !this.owned.has(text(key))).map(visit));
    } finally {
      this.#isSweeping = false;
    }
  }

  async #commitTogether(changes: Change[]): Promise<Outcome[]> {
    const success = changes.flatMap(({ operations }) => operations);
    const { header, responses } = await this.members
      .call(({ kv }, options) => kv.txn({ success }, options))
      .catch((error) => Promise.reject(isLeaseGone(error) ? this.#expire() : error));
    const revision = BigInt(header.revision);
    let end = 0;
    return changes.map(({ operations }) => {
      end += operations.length;
      return { response: responses[end - 1] as IResponseOp, revision };
    });
  }
}
