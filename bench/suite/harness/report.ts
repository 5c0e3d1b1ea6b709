import type { Settings } from './measure.js';
import type { Result, Score } from './results.js';
import type { Target } from './row.js';

export interface Report {
  hardware: string;
  versions: Record<string, string>;
  settings: Settings;
  results: Result[];
  failures: { row: string; error: string }[];
}

const { format } = new Intl.NumberFormat('en', { notation: 'compact', maximumSignificantDigits: 3 });

function figure({ median, spread }: Score): string {
  const percent = Math.round(100 * spread);
  return percent > 0 && median !== 0 ? `${format(median)} ±${percent}%` : format(median);
}

const named = (score: Score | undefined): string => (score ? `${score.name} ${figure(score)}` : '');
const title = ({ row, measure, unit }: Result): string =>
  `\`${row}\`${measure && measure !== unit ? ` ${measure}` : ''}`;
const verdict = ({ met }: Result): string => (met === undefined ? '' : met ? 'met' : '**missed**');
const times = (ratio: number | undefined): string => (ratio === undefined ? '' : `${format(ratio)}x`);

function goal(target: Target | undefined): string {
  if (!target) return '';
  if ('ratio' in target) return times(target.ratio);
  return 'atLeast' in target ? `≥ ${format(target.atLeast)}` : `≤ ${format(target.atMost)} in every round`;
}

function table(results: Result[], columns: Record<string, (result: Result) => string>): string {
  const heads = Object.keys(columns);
  const body = results.map((result) => Object.values(columns).map((cell) => cell(result)));
  return [heads, heads.map(() => '---'), ...body].map((cells) => `| ${cells.join(' | ')} |`).join('\n');
}

/** A result in a few words, for the progress line. */
export function brief(result: Result): string {
  const { herdgate, unit, ratio, met } = result;
  return [figure(herdgate), unit, times(ratio), met === false && 'missed'].filter(Boolean).join(' ');
}

export function markdown({ hardware, versions, settings, results, failures }: Report): string {
  const software = Object.entries(versions).map((entry) => entry.join(' '));
  const firsts = results.filter((result) => result === results.find(({ row }) => row === result.row));
  return [
    table(results, {
      Row: title,
      Unit: ({ unit }) => unit,
      herdgate: ({ herdgate }) => figure(herdgate),
      'Compared with': ({ rival }) => named(rival),
      Floor: ({ floor }) => named(floor),
      Ratio: ({ ratio }) => times(ratio),
      Target: ({ target }) => goal(target),
      Result: verdict,
    }),
    table(firsts, {
      Row: ({ row }) => `\`${row}\``,
      Work: ({ work }) => work,
      'Other contenders': ({ ranking, herdgate, rival, floor }) =>
        ranking
          .filter((score) => ![herdgate, rival, floor].includes(score))
          .map(named)
          .join(', '),
    }),
    ...failures.map(({ row, error }) => `\`${row}\` **failed**: ${error}`),
    `Medians of up to ${settings.rounds} interleaved rounds (${settings.durationMs} ms each where a rate is measured), ` +
      '± half the range. A ratio above 1x means that herdgate is better.\n' +
      `${hardware}; servers on loopback. ${software.join(', ')}.`,
  ].join('\n\n');
}
