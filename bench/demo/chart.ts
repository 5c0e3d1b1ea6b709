// Database load over time, one panel per variant, all on one scale.
import type { Step } from './analysis.js';
import { count, perExpiry, type Result } from './report.js';

const WIDTH = 840;
const LEFT = 56;
const RIGHT = WIDTH - 28;
const HEADER = 78;
const PANEL = 122;
const PLOT = 80;

// It brings its own background, since a page's theme need not be the one that the browser reports.
const STYLE = `
text { font: 13px system-ui, -apple-system, 'Segoe UI', Helvetica, Arial, sans-serif; fill: #59636e }
.strong { font-size: 15px; font-weight: 600; fill: #1f2328 }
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

/** The highest load within each pixel's share of the time, so that a short spike stays visible. */
function peaks(steps: readonly Step[], durationMs: number): number[] {
  const columns = new Array<number>(RIGHT - LEFT).fill(0);
  const columnOf = (atMs: number): number => Math.floor((atMs / durationMs) * columns.length);
  for (const [index, { atMs, queries }] of steps.entries()) {
    const last = Math.min(columnOf(steps[index + 1]?.atMs ?? atMs), columns.length - 1);
    for (let column = columnOf(atMs); column <= last; column++)
      columns[column] = Math.max(columns[column] ?? 0, queries);
  }
  return columns;
}

function panel(result: Result, base: number, scale: number, durationMs: number): string {
  const y = (queries: number): number => Number((base - (queries / scale) * PLOT).toFixed(1));
  const outline = peaks(result.steps, durationMs)
    .map((queries, column, all) => (queries === all[column - 1] ? '' : `H${LEFT + column}V${y(queries)}`))
    .join('');
  const ratio = perExpiry(result);
  const figures = [
    `${count(result.requests)} requests`,
    `${count(result.queries)} queries`,
    ...(ratio ? [`${ratio} per expiry`] : []),
    `peak ${result.peak}`,
  ];
  const axis = [0, scale].map(
    (queries) => `<path class="grid" d="M${LEFT} ${y(queries) + 0.5}H${RIGHT}"/>
<text x="${LEFT - 8}" y="${y(queries) + 4}" text-anchor="end">${queries}</text>`,
  );
  return `<text class="strong" x="${LEFT}" y="${base - PLOT - 9}">${result.variant}</text>
<text x="${RIGHT}" y="${base - PLOT - 9}" text-anchor="end">${figures.join(' · ')}</text>
${axis.join('\n')}
<path class="${result.variant === 'herdgate' ? 'herdgate' : 'other'}" d="M${LEFT} ${base}${outline}H${RIGHT}V${base}Z"/>`;
}

/** `setting` is one line about the run. */
export function chart(results: readonly Result[], durationMs: number, setting: string): string {
  const scale = Math.max(1, ...results.map(({ peak }) => peak));
  const bottom = HEADER + results.length * PANEL - 12;
  const height = bottom + 40;
  const panels = results.map((result, index) => panel(result, HEADER + (index + 1) * PANEL - 12, scale, durationMs));
  const ticks = [0, 1, 2, 3, 4].map((quarter) => {
    const seconds = Number(((durationMs * quarter) / 4000).toFixed(2));
    return `<text x="${LEFT + ((RIGHT - LEFT) * quarter) / 4}" y="${bottom + 22}" text-anchor="middle">${seconds} s</text>`;
  });
  const title = 'Queries running or queued at the database';
  return `<svg xmlns="http://www.w3.org/2000/svg" width="${WIDTH}" height="${height}" viewBox="0 0 ${WIDTH} ${height}" role="img">
<title>${title}</title>
<style>${STYLE}
</style>
<rect class="card" x="0.5" y="0.5" width="${WIDTH - 1}" height="${height - 1}" rx="8"/>
<text class="strong" style="font-size: 18px" x="${LEFT}" y="34">${title}</text>
<text x="${LEFT}" y="56">${setting}</text>
${[...panels, ...ticks].join('\n')}
</svg>
`;
}
