import assert from 'node:assert/strict';
import { randomUUID } from 'node:crypto';
import { createLocks, type LockStore, type Locks, type LocksOptions } from 'herdgate/lock';
import { type TestContext, test } from 'vitest';
import { startProxy } from '../support/proxy.js';
import { importRelease } from '../support/release.js';
import { until } from '../support/server.js';
import { startWorker } from '../support/worker.js';

/** How to reach the servers. It is sent to worker processes, so it is plain data. */
export interface Address {
  /** On 127.0.0.1. To inject faults, the suite swaps each for the port of a proxy. */
  ports: number[];
  /** Anything else that the opener needs. */
  config?: unknown;
}

/** What an opener's `open(address, leaseMs)` gives. A store with sessions takes `leaseMs` as their timeout. */
export interface OpenedStore {
  store: LockStore;
  /** Closes the client that the opener made. */
  close?(): unknown;
}

export interface StoreSpec {
  /**
   * A module that exports `open`. Workers import it too, so it must not import vitest. If the release has the store,
   * it also exports `entry`, the store's path under `src`, and `open` takes that module as its third argument.
   */
  opener: URL;
  start(): Promise<Address & { stop(): unknown }>;
  /** The lease in the cases that wait for one to run out. Default 1500. */
  shortLeaseMs?: number;
  /** What the store lacks. `proxy`: its client finds the servers by itself. `shared`: readers and semaphores. */
  lacks?: ('processes' | 'proxy' | 'shared' | 'fences' | 'order' | 'detach' | 'release')[];
  /** The period in the cases of `everyMs`. Default 2400. */
  everyMs?: number;
  /** Recognise the request whose reply is to be lost, from its bytes as latin1. Default: the next request. */
  isAcquire?(request: string): boolean;
  isRelease?(request: string): boolean;
}

/** A case that does not apply to a store is left out, so that a skipped test always means something. */
export const testIf = (applies: boolean) => (applies ? test : () => {});

export function createRig(spec: StoreSpec) {
  let servers: Awaited<ReturnType<StoreSpec['start']>>;
  const address = (ports = servers.ports) => ({ ports, config: servers.config });
  const shared: { opened: OpenedStore; keeper: Locks }[] = [];

  const openStore = async (leaseMs: number, ports?: number[]): Promise<OpenedStore> =>
    (await import(spec.opener.href)).open(address(ports), leaseMs);

  const rig = {
    spec,
    shortLeaseMs: spec.shortLeaseMs ?? 1500,
    has: (feature: NonNullable<StoreSpec['lacks']>[number]) => !spec.lacks?.includes(feature),

    async start() {
      servers = await spec.start();
      for (let count = 0; count < 3; count++) {
        const opened = await openStore(30_000);
        // An open Locks keeps the store open from one test to the next.
        const keeper = createLocks({ store: opened.store });
        await keeper.withLock('warm-up', () => {}, { waitMs: 30_000 });
        shared.push({ opened, keeper });
      }
    },

    async stop() {
      for (const { opened, keeper } of shared) {
        await keeper.close();
        await opened.close?.();
      }
      await servers?.stop();
    },

    /** Three rivals in a fresh namespace, each with its own client. After the test, no claim may be left. */
    rivals({ onTestFinished }: TestContext, options: LocksOptions = {}) {
      const namespace = options.namespace ?? randomUUID();
      const rivals = shared.map(({ opened }) =>
        createLocks({ store: opened.store, waitMs: 30_000, logger: false, ...options, namespace }),
      );
      const observer = createLocks({ store: shared[0].opened.store, namespace });
      const keys = new Set<string>();
      for (const locks of rivals) locks.on('wait', ({ key }) => keys.add(key));
      onTestFinished(async () => {
        try {
          for (const { held, waiting } of rivals.map((locks) => locks.stats())) {
            assert.deepEqual({ held, waiting }, { held: 0, waiting: 0 });
          }
          for (const key of keys) await rig.untilFree(observer, key);
        } finally {
          await Promise.all([observer, ...rivals].map((locks) => locks.close()));
        }
      });
      return rivals as [Locks, Locks, Locks];
    },

    /** Locks on a store of their own, closed after the test. */
    async open({ onTestFinished }: TestContext, options: LocksOptions = {}, ports?: number[]) {
      const opened = await openStore(options.leaseMs ?? 30_000, ports);
      const locks = createLocks({ store: opened.store, waitMs: 30_000, logger: false, ...options });
      onTestFinished(async () => {
        await locks.close({ graceMs: 0 });
        await opened.close?.();
      });
      return locks;
    },

    /** Locks of the released version, on a store of that version. */
    async released({ onTestFinished }: TestContext, options: LocksOptions) {
      const { open, entry } = await import(spec.opener.href);
      const opened = await open(address(), 30_000, await importRelease(entry));
      const release = await importRelease('rebuild-lock/index');
      const locks: Locks = release.createLocks({ store: opened.store, waitMs: 30_000, ...options });
      onTestFinished(async () => {
        await locks.close({ graceMs: 0 });
        await opened.close?.();
      });
      return locks;
    },

    /** Like `open`, but connected through a fault proxy for each server, and warmed up. */
    async proxied(context: TestContext, options: LocksOptions = {}) {
      const proxies = await Promise.all(servers.ports.map((port) => startProxy(port)));
      // These hooks run last to first, so the proxies outlive the client.
      context.onTestFinished(async () => void (await Promise.all(proxies.map((proxy) => proxy.stop()))));
      const ports = proxies.map(({ port }) => port);
      const locks = await rig.open(context, options, ports);
      await locks.withLock(randomUUID(), () => {});
      return { locks, proxies };
    },

    /** A process with the methods of contract-worker.ts. Call its `open` first, and kill it afterwards. */
    async worker() {
      const worker = await startWorker(new URL('contract-worker.ts', import.meta.url));
      return { ...worker, open: (options: LocksOptions) => worker.call('open', spec.opener.href, address(), options) };
    },

    /** Waits until the store has queued that many waiters. An unordered store has no queue to see. */
    async untilWaiters(locks: Locks, key: string, count: number) {
      if (rig.has('order')) await until(async () => (await locks.inspect(key)).waiters === count);
    },

    /** Well short of the default lease, so that a leaked claim fails the test. */
    untilFree: (locks: Locks, key: string) =>
      until(async () => {
        const { holders, waiters } = await locks.inspect(key);
        if (holders.length + waiters > 0) throw new Error(`${key} has ${holders.length} holders, ${waiters} waiters`);
      }, 10_000),
  };
  return rig;
}

export type Rig = ReturnType<typeof createRig>;
