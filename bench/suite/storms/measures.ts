// The figures of a storm, from what each process's Traffic and Database recorded.
import { all, type Measure, quantile, type Sample, sum } from '../harness/row.js';

const least = (values: number[]): number => values.reduce((a, b) => Math.min(a, b), Infinity);
const most = (values: number[]): number => values.reduce((a, b) => Math.max(a, b), 0);

type Figure = (samples: Sample[]) => number;

/** Makes a measure of which less is better, with or without a bound. */
export const measureOf =
  (name: string, unit: string, of: Figure) =>
  (atMost?: number): Measure => ({
    name,
    unit,
    better: 'lower',
    target: atMost === undefined ? undefined : { atMost },
    of,
  });

/** The loads in the database after each change. At equal times an answer goes first. */
function loadsOverTime(samples: Sample[]): { at: number; loads: number }[] {
  const changes = (key: string, by: number) => all(samples, key).map((at) => ({ at, by }));
  let loads = 0;
  return [...changes('answered', -1), ...changes('sent', 1)]
    .sort((a, b) => a.at - b.at)
    .map(({ at, by }) => {
      loads += by;
      return { at, loads };
    });
}

/** The waits of the calls that were due in a span of time. */
function waits(samples: Sample[], from = 0, to = Infinity): number[] {
  const ended = all(samples, 'ended');
  return all(samples, 'due').flatMap((due, at) => (due >= from && due < to ? (ended[at] as number) - due : []));
}

const lastDue = (samples: Sample[]): number => most(all(samples, 'due'));

export const loads = measureOf('loads', '', (samples) => all(samples, 'sent').length);
export const errors = measureOf('errors', '', (samples) => all(samples, 'failed').length);
export const peak = measureOf('most loads at once', '', (samples) =>
  most(loadsOverTime(samples).map(({ loads }) => loads)),
);
export const p99 = measureOf('p99 of calls', 'ms', (samples) => quantile(waits(samples), 0.99));
export const otherWait = measureOf('p99 of other queries', 'ms', (samples) =>
  quantile(all(samples, 'otherWaits'), 0.99),
);
export const duration = measureOf(
  'all answered after',
  'ms',
  (samples) => most(all(samples, 'ended')) - least(all(samples, 'due')),
);

/** A figure that a scene has worked out itself. */
export const counted = (key: string, unit = '') => measureOf(key, unit, (samples) => sum(samples, key));

export const settledP99 = (lastMs: number) =>
  measureOf(`p99 in the last ${lastMs / 1000} s`, 'ms', (samples) =>
    quantile(waits(samples, lastDue(samples) - lastMs), 0.99),
  );

/** None means that the service has recovered. */
export const lateErrors = (lastMs: number) =>
  measureOf(`errors in the last ${lastMs / 1000} s`, '', (samples) => {
    const from = lastDue(samples) - lastMs;
    return all(samples, 'failed').filter((due) => due >= from).length;
  });

const STEP_MS = 500;

/** The course of a storm, and why its calls failed. */
export function timeline(samples: Sample[]): string {
  const steps = loadsOverTime(samples);
  const [start, end] = [least(all(samples, 'due')), most(all(samples, 'ended'))];
  const lines = [['from ms', 'calls', 'errors', 'p99 ms', 'loads', 'at once']];
  for (let from = start; from < end; from += STEP_MS) {
    const isInside = (at: number): boolean => at >= from && at < from + STEP_MS;
    const count = (key: string): number => all(samples, key).filter(isInside).length;
    const carried = steps.findLast(({ at }) => at < from)?.loads ?? 0;
    const atOnce = most([carried, ...steps.filter(({ at }) => isInside(at)).map(({ loads }) => loads)]);
    const wait = quantile(waits(samples, from, from + STEP_MS), 0.99) || 0;
    lines.push([from - start, count('due'), count('failed'), wait, count('sent'), atOnce].map((n) => n.toFixed()));
  }
  const reasons = new Set(samples.flatMap(Object.keys).filter((key) => key.startsWith('error ')));
  return [
    ...lines.map((cells) => cells.map((cell) => cell.padStart(9)).join('')),
    ...[...reasons].map((reason) => `  ${reason}: ${sum(samples, reason)}`),
  ].join('\n');
}
