import type { Figures } from './measure.js';
import { familyOf, type GroupedRow, type Measure, quantile, type Target } from './row.js';

export interface Score {
  name: string;
  median: number;
  /** Half the distance between the lowest and the highest round, as a share of the median. */
  spread: number;
  rounds: number[];
}

/** One measure of one row. */
export interface Result {
  row: string;
  group: string;
  /** The group's. */
  title: string;
  measure: string | undefined;
  work: string;
  unit: string;
  better: Measure['better'];
  herdgate: Score;
  /** The best rival, or the contender that the measure names. */
  rival: Score | undefined;
  floor: Score | undefined;
  /** How many times better than `rival` herdgate is. */
  ratio: number | undefined;
  /** The herdgate of another commit, and how many times better than it this one is. */
  baseline: (Score & { ratio: number }) | undefined;
  target: Target | undefined;
  met: boolean | undefined;
  /** Every contender in its better configuration, the best first. */
  ranking: Score[];
}

function scoreOf(name: string, rounds: number[]): Score {
  const median = quantile(rounds, 0.5);
  const spread = (Math.max(...rounds) - Math.min(...rounds)) / 2 / Math.abs(median) || 0;
  return { name, median, spread, rounds };
}

/** A limit holds only if every round keeps to it. */
function isMet(target: Target, { median, rounds }: Score, ratio: number | undefined): boolean | undefined {
  if ('ratio' in target) return ratio === undefined ? undefined : ratio >= target.ratio;
  return 'atLeast' in target ? median >= target.atLeast : Math.max(...rounds) <= target.atMost;
}

export function resultsOf(row: GroupedRow, figures: Figures, commit?: string): Result[] {
  return row.measures.map(({ name: measure, unit, better, target, against }, at) => {
    const sign = better === 'higher' ? 1 : -1;
    const scores = [...figures].map(([name, rounds]) =>
      scoreOf(
        name,
        rounds.map((round) => round[at] as number),
      ),
    );
    const herdgate = scores[0] as Score;
    const timesBetter = (other: Score): number => (herdgate.median / other.median) ** sign;
    const baseline = scores.find(({ name }) => name === commit);
    const ranking = scores
      .filter((score) => score !== baseline)
      .sort((a, b) => sign * (b.median - a.median))
      .filter((score) => score === scores.find((other) => familyOf(other.name) === familyOf(score.name)));
    const rival = ranking.find(({ name }) => (against ? familyOf(name) === against : row.rivals?.[name]));
    const floor = ranking.find(({ name }) => row.floor?.[name]);
    const isLimit = target !== undefined && 'atMost' in target;
    const ratio = rival && !isLimit ? timesBetter(rival) : undefined;
    const met = target && isMet(target, herdgate, ratio);
    return {
      row: row.name,
      group: row.group,
      title: row.title,
      measure,
      work: row.work,
      unit,
      better,
      herdgate,
      rival,
      floor,
      ratio,
      baseline: baseline && { ...baseline, ratio: timesBetter(baseline) },
      target,
      met,
      ranking,
    };
  });
}
