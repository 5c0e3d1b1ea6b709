import { readFileSync, writeFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { createLocks, type Locks, type LocksOptions } from 'herdgate/lock';
import { gate } from '../support/gate.js';
import { notify, serve } from '../support/worker.js';
import type { Address, OpenedStore } from './contract-rig.js';

let locks: Locks | undefined;
let opened: OpenedStore | undefined;
const resumed = gate();

serve({
  async open(opener: string, address: Address, options: LocksOptions) {
    await locks?.close();
    await opened?.close?.();
    opened = await (await import(opener)).open(address, options.leaseMs ?? 30_000);
    locks = createLocks({ store: opened.store, waitMs: 30_000, logger: false, ...options });
    await locks.withLock(`warm-up:${process.pid}`, () => {});
  },

  /** Adds to a counter in a file, unsafely. Returns each value that it wrote, with the fence that it had. */
  async count(key: string, file: string, callers: number, times: number, fenced: boolean) {
    const written: [number, bigint | undefined][] = [];
    const caller = async () => {
      for (let done = 0; done < times; done++) {
        await locks.withLock(key, async (lease) => {
          const value = Number(readFileSync(file, 'utf8')) + 1;
          await sleep(1);
          writeFileSync(file, String(value));
          written.push([value, fenced ? lease.fence : undefined]);
        });
      }
    };
    await Promise.all(Array.from({ length: callers }, caller));
    return written;
  },

  acquire: async (key: string) => void (await locks.acquire(key)),

  startJob: (job: string, runId: string) =>
    new Promise<void>((started, failed) => {
      locks.runOnce(job, runId, () => new Promise(() => started())).catch(failed);
    }),

  /** Holds the lock until `resume`, then goes on as a holder would that does not know that it was paused. */
  holdUntilResumed: (key: string, fenced: boolean) =>
    locks.withLock(key, async (lease) => {
      notify('holding');
      await resumed.opened;
      let asserted = 'held';
      try {
        lease.assertHeld();
      } catch (error) {
        asserted = error.code;
      }
      notify('write', { fence: fenced ? lease.fence : undefined, asserted, aborted: lease.signal.aborted });
    }),

  resume: () => resumed.open(),
  close: () => locks.close(),
});
