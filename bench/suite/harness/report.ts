import type { Result, Score } from './results.js';
import type { Target } from './row.js';
import type { Settings } from './settings.js';

export interface Report {
  hardware: string;
  versions: Record<string, string>;
  settings: Settings;
  results: Result[];
  failures: { row: string; error: string }[];
}

const compact = new Intl.NumberFormat('en', { notation: 'compact', maximumSignificantDigits: 3 }).format;
const whole = new Intl.NumberFormat('en', { maximumFractionDigits: 0 }).format;

/** A storm's figures are counts, of which every digit matters. */
const formatOf = ({ group }: Result): typeof whole => (group === 'storms' ? whole : compact);

function figure(result: Result, score: Score | undefined): string {
  if (!score) return '';
  const { median, spread } = score;
  const text = formatOf(result)(median);
  return spread >= 0.1 && median !== 0 ? `${text} ±${Math.round(100 * spread)}%` : text;
}

const named = (result: Result, score: Score | undefined): string =>
  score ? `${score.name} ${figure(result, score)}` : '';
const times = (ratio: number | undefined): string => (Number.isFinite(ratio) ? `${compact(ratio as number)}x` : '');
const joined = (...parts: (string | false | undefined)[]): string => parts.filter(Boolean).join(', ');
const label = ({ measure, unit }: Result): string => joined(measure !== unit && measure, unit);

/** The other commit's figure, and but for a storm the ratio to it. */
const before = (result: Result): string =>
  joined(figure(result, result.baseline), result.group !== 'storms' && times(result.baseline?.ratio));

function bound(result: Result, target: Target): string {
  if ('ratio' in target) return times(target.ratio);
  return 'atLeast' in target ? `≥ ${formatOf(result)(target.atLeast)}` : `≤ ${formatOf(result)(target.atMost)}`;
}

const goal = (result: Result): string =>
  joined(result.target && bound(result, result.target), result.met === false && '**missed**');

/** A result in a few words, for the progress line. */
export function brief(result: Result): string {
  const { herdgate, ratio, met, baseline, group } = result;
  const notes = joined(
    group !== 'storms' && times(ratio),
    met === false && 'missed',
    baseline && `${baseline.name}: ${before(result)}`,
  );
  return `${label(result)} ${figure(result, herdgate)}${notes && ` (${notes})`}`;
}

type Columns = Record<string, (result: Result) => string>;

/** Leaves out the columns that are empty. */
function table(results: Result[], all: Columns): string {
  const columns = Object.entries(all).filter(([, cell]) => results.some(cell));
  const body = results.map((result) => columns.map(([, cell]) => cell(result)));
  const lines = [columns.map(([head]) => head), columns.map(() => '---'), ...body];
  return lines.map((cells) => `| ${cells.join(' | ')} |`).join('\n');
}

/** A storm shows every peer. Any other row shows the best one, and its floor. */
function comparisons(results: Result[]): Columns {
  if (results[0]?.group !== 'storms') {
    return {
      'Compared with': (result) => named(result, result.rival),
      Floor: (result) => (result.floor === result.rival ? '' : figure(result, result.floor)),
      Ratio: ({ ratio }) => times(ratio),
    };
  }
  const names = new Set(results.flatMap(({ ranking }) => ranking.map(({ name }) => name)));
  names.delete('herdgate');
  const cell = (name: string) => (result: Result) =>
    figure(
      result,
      result.ranking.find((score) => score.name === name),
    );
  return Object.fromEntries([...names].sort((a, b) => a.localeCompare(b)).map((name) => [name, cell(name)]));
}

/** The contenders that have no column, where they do better than herdgate. */
function alsoAhead(result: Result, _at: number, all: Result[]): string[] {
  const { ranking, herdgate, floor, row, group } = result;
  const shown = all.filter((other) => other.row === row).map(({ rival }) => rival?.name);
  const ahead = ranking
    .slice(0, ranking.indexOf(herdgate))
    .filter((score) => !shown.includes(score.name) && score !== floor);
  if (group === 'storms' || ahead.length === 0) return [];
  return [`- Also ahead in \`${row}\` (${label(result)}): ${joined(...ahead.map((score) => named(result, score)))}.`];
}

function section(results: Result[], { against }: Settings): string[] {
  const isFirstOfRow = (result: Result): boolean => result === results.find(({ row }) => row === result.row);
  const figures = table(results, {
    Work: (result) => (isFirstOfRow(result) ? `${result.work} (\`${result.row}\`)` : ''),
    Figure: label,
    herdgate: (result) => figure(result, result.herdgate),
    [against ?? '']: before,
    ...comparisons(results),
    Target: goal,
  });
  return [
    `### ${results[0]?.title} (\`${results[0]?.group}\`)`,
    figures,
    [...new Set(results.flatMap(alsoAhead))].join('\n'),
  ];
}

export function markdown({ hardware, versions, settings, results, failures }: Report): string {
  const software = Object.entries(versions).map((entry) => entry.join(' '));
  const groups = [...new Set(results.map(({ group }) => group))];
  const inGroup = (name: string): Result[] => results.filter(({ group }) => group === name);
  return [
    ...groups.flatMap((name) => section(inGroup(name), settings)),
    ...failures.map(({ row, error }) => `\`${row}\` **failed**: ${error}`),
    `Rounds of ${settings.durationMs} ms. ${hardware}; servers on loopback.\n${software.join(', ')}.`,
  ]
    .filter(Boolean)
    .join('\n\n');
}
