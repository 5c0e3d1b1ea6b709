import { once } from 'node:events';
import { LockLostError } from 'herdgate/lock';
import { test } from 'vitest';
import { type Rig, testIf } from './contract-rig.js';

export function faultCases(rig: Rig) {
  const { isAcquire = () => true, isRelease = () => true } = rig.spec;

  test('a lost reply to acquire leaves one claim, which its caller gets', async (context) => {
    const [other] = rig.rivals(context);
    const { locks, proxies } = await rig.proxied(context, { namespace: other.namespace });
    const lost = Promise.all(proxies.map((proxy) => proxy.loseReplyTo(isAcquire)));
    const lease = await locks.acquire('k', { waitMs: 15_000 });
    await lost;
    context.expect(await other.inspect('k')).toMatchObject({ holders: [{ pid: process.pid }], waiters: 0 });
    await lease.release();
    await rig.untilFree(other, 'k');
  });

  test('a lost reply to release hides no result, and frees no successor', async (context) => {
    const { expect } = context;
    const [successor, other] = rig.rivals(context);
    const { locks, proxies } = await rig.proxied(context, { namespace: other.namespace });
    let next: ReturnType<typeof successor.acquire>;
    let lost: Promise<unknown>;
    const result = await locks.withLock('k', async () => {
      next = successor.acquire('k', { waitMs: 15_000 });
      await rig.untilWaiters(other, 'k', 1);
      lost = Promise.all(proxies.map((proxy) => proxy.loseReplyTo(isRelease)));
      return 'result';
    });
    await lost;
    const lease = await next;
    // Once this has been through, so has any release that the client sent again.
    await locks.withLock('another', () => {});
    expect(result).toBe('result');
    expect(await other.tryAcquire('k')).toBeNull();
    await lease.release();
  });

  testIf(rig.has('detach'))('a lost reply to resume leaves the lock with its caller, or free', async (context) => {
    const [other] = rig.rivals(context);
    const { locks, proxies } = await rig.proxied(context, { namespace: other.namespace });
    const token = await other.withLock('k', (lease) => lease.detach());
    const isResume = (request: string) => request.includes('\ntransfer|') || isAcquire(request);
    const lost = Promise.all(proxies.map((proxy) => proxy.loseReplyTo(isResume)));
    const outcome = await locks.resume(token).catch((error) => error);
    await lost;
    if (outcome instanceof Error) context.expect(outcome).toMatchObject({ code: 'STORE_UNAVAILABLE' });
    else context.expect(await other.tryAcquire('k').finally(() => outcome.release())).toBeNull();
    await rig.untilFree(other, 'k');
  });

  test('a holder that is cut off is aborted before anyone else enters, and recovers', async (context) => {
    const { expect } = context;
    const [successor] = rig.rivals(context);
    const { locks, proxies } = await rig.proxied(context, {
      namespace: successor.namespace,
      leaseMs: rig.shortLeaseMs,
    });
    const lease = await locks.acquire('k');
    const aborted = once(lease.signal, 'abort');
    for (const proxy of proxies) proxy.blackHole();

    expect(await successor.withLock('k', () => lease.signal.aborted)).toBe(true);
    await aborted;
    expect(lease.signal.reason).toBeInstanceOf(LockLostError);
    await expect(locks.acquire('free', { waitMs: 200 })).rejects.toMatchObject({
      code: expect.stringMatching(/STORE_UNAVAILABLE|LOCK_TIMEOUT/),
    });
    for (const proxy of proxies) proxy.heal();
    expect(await locks.withLock('k', () => 'recovered')).toBe('recovered');
    await rig.untilFree(successor, 'free');
  });
}
