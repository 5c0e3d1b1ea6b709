// Both acts over time: one panel for each variant of the first, and one for each figure of the second.
import { peakOf, type Step } from './analysis.js';
import type { ColdResult } from './cold-keys.js';
import type { HotResult } from './hot-keys.js';
import { count, perExpiry } from './report.js';

const WIDTH = 840;
const LEFT = 64;
const RIGHT = WIDTH - 28;

// It brings its own background, since a page's theme need not be the one that the browser reports.
const STYLE = `
text { font: 13px system-ui, -apple-system, 'Segoe UI', Helvetica, Arial, sans-serif; fill: #59636e }
.strong { font-size: 14px; font-weight: 600; fill: #1f2328 }
.act { font-size: 18px }
.card { fill: #fff; stroke: #d1d9e0 }
.grid { stroke: #d1d9e0 }
.other { fill: #d1571a }
.herdgate { fill: #0969da }
@media (prefers-color-scheme: dark) {
  text { fill: #9ea7b3 }
  .strong { fill: #f0f6fc }
  .card { fill: #0d1117; stroke: #3d444d }
  .grid { stroke: #3d444d }
  .other { fill: #f0883e }
  .herdgate { fill: #58a6ff }
}`;

/** Where a plot is on the page, and what its width and its height stand for. */
interface Frame {
  left: number;
  right: number;
  top: number;
  bottom: number;
  durationMs: number;
  scale: number;
}

const text = (x: number, y: number, words: string, style = '', anchor = 'start'): string =>
  `<text${style && ` class="${style}"`} x="${x}" y="${y}" text-anchor="${anchor}">${words}</text>`;

const heading = (y: number, title: string, setting: string): string[] => [
  text(LEFT, y, title, 'strong act'),
  text(LEFT, y + 21, setting),
];

/** The highest value within each pixel's share of the time, so that a short spike stays visible. */
function peaks(steps: readonly Step[], { left, right, durationMs }: Frame): number[] {
  const columns = new Array<number>(right - left).fill(0);
  const columnOf = (atMs: number): number => Math.floor((atMs / durationMs) * columns.length);
  for (const [index, { atMs, value }] of steps.entries()) {
    const last = Math.min(columnOf(steps[index + 1]?.atMs ?? atMs), columns.length - 1);
    for (let column = columnOf(atMs); column <= last; column++) columns[column] = Math.max(columns[column] ?? 0, value);
  }
  return columns;
}

function area(steps: readonly Step[], frame: Frame, style: string): string {
  const { left, right, top, bottom, scale } = frame;
  const y = (value: number): number => Number((bottom - (value / scale) * (bottom - top)).toFixed(1));
  const outline = peaks(steps, frame)
    .map((value, column, all) => (value === all[column - 1] ? '' : `H${left + column}V${y(value)}`))
    .join('');
  return `<path class="${style}" d="M${left} ${bottom}${outline}H${right}V${bottom}Z"/>`;
}

function grid({ left, right, top, bottom, scale }: Frame): string[] {
  const line = (y: number, value: number): string[] => [
    `<path class="grid" d="M${left} ${y + 0.5}H${right}"/>`,
    text(left - 8, y + 4, count(value), '', 'end'),
  ];
  return [...line(bottom, 0), ...line(top, scale)];
}

function timeAxis({ left, right, bottom, durationMs }: Frame): string[] {
  return [0, 0.25, 0.5, 0.75, 1].map((share) => {
    const seconds = Number(((durationMs * share) / 1000).toFixed(2));
    return text(left + (right - left) * share, bottom + 20, `${seconds} s`, '', 'middle');
  });
}

export interface Act<Result> {
  /** One line about the run. */
  setting: string;
  results: readonly Result[];
}

const HOT_PANEL = 82;

function hotAct({ setting, results }: Act<HotResult>, durationMs: number): string[] {
  const scale = Math.max(1, ...results.map(({ peak }) => peak));
  const panels = results.flatMap((result, index) => {
    const top = 90 + index * HOT_PANEL;
    const frame = { left: LEFT, right: RIGHT, top, bottom: top + 48, durationMs, scale };
    const ratio = perExpiry(result);
    const figures = [
      `${count(result.requests)} requests`,
      `${count(result.queries)} queries`,
      ...(ratio ? [`${ratio} per expiry`] : []),
      `peak ${result.peak}`,
    ];
    return [
      text(LEFT, top - 7, result.variant, 'strong'),
      text(RIGHT, top - 7, figures.join(' · '), '', 'end'),
      ...grid(frame),
      area(result.steps, frame, result.variant === 'herdgate' ? 'herdgate' : 'other'),
      ...(index === results.length - 1 ? timeAxis(frame) : []),
    ];
  });
  return [...heading(34, 'Hot keys expire: queries running or queued at the database', setting), ...panels];
}

function coldAct({ setting, results }: Act<ColdResult>, y: number): string[] {
  // A multiple of 400 ms, so that the axis has round quarters.
  const durationMs = 400 * Math.ceil(Math.max(...results.map((result) => result.durationMs)) / 400);
  const panel = (left: number, title: string, unit: string, stepsOf: (result: ColdResult) => Step[]): string[] => {
    const scale = Math.max(1, ...results.map((result) => peakOf(stepsOf(result))));
    const frame = { left, right: left + 336, top: y + 58, bottom: y + 198, durationMs, scale };
    const sides = results.flatMap((result, index) => {
      const style = result.side === 'with herdgate' ? 'herdgate' : 'other';
      const caption = `${result.side}: up to ${count(peakOf(stepsOf(result)))}${unit}`;
      return [
        area(stepsOf(result), frame, style),
        text(left, frame.bottom + 44 + 19 * index, caption, `strong ${style}`),
      ];
    });
    return [text(left, frame.top - 7, title, 'strong'), ...grid(frame), ...sides, ...timeAxis(frame)];
  };
  return [
    ...heading(y, 'Many keys go cold at once', setting),
    ...panel(LEFT, 'Queries running or queued', '', ({ steps }) => steps),
    ...panel(RIGHT - 336, 'Wait of an unrelated query, in ms', ' ms', ({ waits }) => waits),
  ];
}

export function chart(hot: Act<HotResult>, cold: Act<ColdResult>, durationMs: number): string {
  const coldTop = 120 + hot.results.length * HOT_PANEL;
  const height = coldTop + 282;
  return `<svg xmlns="http://www.w3.org/2000/svg" width="${WIDTH}" height="${height}" viewBox="0 0 ${WIDTH} ${height}" role="img">
<title>The load on a database, with and without herdgate</title>
<style>${STYLE}
</style>
<rect class="card" x="0.5" y="0.5" width="${WIDTH - 1}" height="${height - 1}" rx="8"/>
${[...hotAct(hot, durationMs), ...coldAct(cold, coldTop)].join('\n')}
</svg>
`;
}
