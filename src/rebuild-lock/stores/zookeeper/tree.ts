import { posix } from 'node:path';
import { LRUCache } from 'lru-cache';
import type { JobRecord } from '../../store.js';
import { parsePermits } from '../encoding.js';
import { nodeName, touchesOf } from '../ordered/format.js';
import { Gatherer } from '../ordered/gatherer.js';
import type { Entry } from '../ordered/session.js';
import type { Connection, Operation, Refused, Results, Stat } from './connection.js';

/** A claim's node, whose name is `<token>.<permits>.<sequence>`. */
export interface Node extends Entry {
  token: string;
  sequence: number;
}

/** What became of a change: the path of its last new node, and the id of its transaction. */
export type Outcome = { path: string; zxid: bigint } | Refused;

const SWEEP_BATCH = 64;

const timeOf = (stat: Stat): number => Number(stat.mtime.readBigInt64BE());

/** The store's nodes, as seen over one connection. */
export class Tree {
  readonly connection: Connection;
  /** Locks whose parent node probably exists. Trying to create it would cost a write, and fail a shared transaction. */
  readonly crowded = new LRUCache<string, true>({ max: 1000 });
  readonly #root: string;
  /** The parent of all locks. */
  readonly locks: string;
  readonly #jobs: string;
  readonly #gatherer = new Gatherer<Operation[], Outcome | undefined>(
    (changes) => this.#commitTogether(changes),
    (change) => change.flatMap((step) => ('create' in step ? touchesOf(step.data) : [])),
  );

  constructor(connection: Connection, root: string) {
    this.connection = connection;
    this.#root = root;
    this.locks = `${root}/locks`;
    this.#jobs = `${root}/jobs`;
  }

  lockPath(key: string): string {
    return `${this.locks}/${nodeName(key)}`;
  }

  /** Oldest first. */
  async queue(lock: string): Promise<Node[]> {
    const nodes = (await this.connection.children(lock)).map((name) => {
      const [token = '', permits, sequence] = name.split('.');
      return { path: `${lock}/${name}`, token, permits: parsePermits(Number(permits)), sequence: Number(sequence) };
    });
    return nodes.sort((a, b) => a.sequence - b.sequence);
  }

  async change(operations: Operation[]): Promise<Outcome> {
    return (await this.#commitTogether([operations]))[0] as Outcome;
  }

  /** For a change that is likely to succeed. It shares a transaction with others, and goes alone if that fails. */
  async changeWithOthers(operations: Operation[]): Promise<Outcome> {
    return (await this.#gatherer.add(operations)) ?? this.change(operations);
  }

  async makeRoots(): Promise<void> {
    for (const path of [this.#jobs, this.locks]) await this.#make(path);
  }

  async readJob(key: string): Promise<JobRecord | undefined> {
    // The write gives the server's time, and brings a follower up to date for the read behind it.
    const [clock, node] = await Promise.all([
      this.connection.commit([{ set: this.#root }]),
      this.connection.read(this.#jobPath(key)),
    ]);
    if (!node || typeof clock === 'string' || isExpired(node, timeOf(lastOf(clock).stat))) return undefined;
    const { attempts, done } = JSON.parse(node.data.toString());
    return { attempts, done };
  }

  /** False if the holder's node is gone. */
  async writeJob(key: string, holder: string, record: JobRecord, retainMs: number): Promise<boolean> {
    const path = this.#jobPath(key);
    const set = { set: path, data: Buffer.from(JSON.stringify({ ...record, retainMs })) };
    for (;;) {
      const [node, old] = await Promise.all([this.connection.read(holder), this.connection.read(path)]);
      if (!node) return false;
      // A new record is set as well: the driver takes version 0 for "any version", so none may have it.
      const outcome = await this.connection.commit([{ check: holder }, ...(old ? [] : [{ create: path }]), set]);
      if (typeof outcome !== 'string') return true;
      await this.makeRoots();
    }
  }

  /** Removes expired records and empty parents, unless another process has done so within `everyMs`. */
  async sweep(everyMs: number): Promise<void> {
    const { connection } = this;
    const last = await connection.read(this.#jobs);
    if (!last || Math.abs(Date.now() - timeOf(last.stat)) < everyMs) return;
    const started = await connection.commit([{ set: this.#jobs }]);
    if (typeof started === 'string') return;
    const { stat } = lastOf(started);
    // Only the latest sweep may remove. An earlier one could take a record that was made again for the one it read.
    const isLatest = { check: this.#jobs, version: stat.version };
    const clean = async (parent: string, isWaste: (node: { data: Buffer; stat: Stat }) => boolean): Promise<void> => {
      const paths = (await connection.children(parent)).map((name) => `${parent}/${name}`);
      const visit = async (path: string): Promise<void> => {
        const node = await connection.read(path);
        if (node && isWaste(node)) await connection.commit([isLatest, { remove: path, version: node.stat.version }]);
      };
      while (paths.length > 0) await Promise.all(paths.splice(-SWEEP_BATCH).map(visit));
    };
    await clean(this.locks, (node) => node.stat.numChildren === 0);
    await clean(this.#jobs, (node) => isExpired(node, timeOf(stat)));
  }

  #jobPath(key: string): string {
    return `${this.#jobs}/${nodeName(key)}`;
  }

  async #make(path: string): Promise<void> {
    if ((await this.connection.commit([{ create: path }])) !== 'NO_NODE') return;
    await this.#make(posix.dirname(path));
    await this.#make(path);
  }

  async #commitTogether(changes: Operation[][]): Promise<(Outcome | undefined)[]> {
    // A create does not tell its transaction's id, but a write to the root does.
    const results = await this.connection.commit([...changes.flat(), { set: this.#root }]);
    if (typeof results === 'string') return changes.length === 1 ? [results] : [];
    const zxid = lastOf(results).stat.mzxid.readBigInt64BE();
    let end = 0;
    return changes.map(({ length }) => {
      end += length;
      return { path: (results[end - 1] as Results[0]).path, zxid };
    });
  }
}

const lastOf = (results: Results): Results[0] => results.at(-1) as Results[0];

function isExpired({ data, stat }: { data: Buffer; stat: Stat }, now: number): boolean {
  return timeOf(stat) + JSON.parse(data.toString()).retainMs <= now;
}
