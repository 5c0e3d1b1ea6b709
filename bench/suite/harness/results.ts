import type { Figures } from './measure.js';
import { type Measure, quantile, type Row, type Target } from './row.js';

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
  measure: string | undefined;
  work: string;
  unit: string;
  better: Measure['better'];
  herdgate: Score;
  /** The best rival. */
  rival: Score | undefined;
  floor: Score | undefined;
  /** How many times better than `rival` herdgate is. */
  ratio: number | undefined;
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

const family = ({ name }: Score): string => name.replace(/ \(.*/, '');

export function resultsOf(row: Row, figures: Figures): Result[] {
  return row.measures.map(({ name: measure, unit, better, target }, at) => {
    const sign = better === 'higher' ? 1 : -1;
    const scores = [...figures].map(([name, rounds]) =>
      scoreOf(
        name,
        rounds.map((round) => round[at] as number),
      ),
    );
    const herdgate = scores[0] as Score;
    const ranking = scores
      .sort((a, b) => sign * (b.median - a.median))
      .filter((score) => score === scores.find((other) => family(other) === family(score)));
    const rival = ranking.find(({ name }) => row.rivals?.[name]);
    const floor = ranking.find(({ name }) => row.floor?.[name]);
    const isLimit = target !== undefined && 'atMost' in target;
    const ratio = rival && !isLimit ? (herdgate.median / rival.median) ** sign : undefined;
    const met = target && isMet(target, herdgate, ratio);
    return {
      row: row.name,
      measure,
      work: row.work,
      unit,
      better,
      herdgate,
      rival,
      floor,
      ratio,
      target,
      met,
      ranking,
    };
  });
}
