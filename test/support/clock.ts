import { onTestFinished, vi } from 'vitest';

/** Moves the wall clock on for the rest of the test. herdgate's clock follows it, and real timers are left alone. */
export function advanceClock(ms: number) {
  const before = vi.isMockFunction(Date.now) ? Date.now.getMockImplementation() : Date.now;
  const spy = vi.spyOn(Date, 'now').mockImplementation(() => before() + ms);
  onTestFinished(() => spy.mockRestore());
}
