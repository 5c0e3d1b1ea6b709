import { parseArgs } from 'node:util';
import { build, findCommit, findNode, installPeers } from './harness/build.js';
import { hardware, versions } from './harness/machine.js';
import { measure } from './harness/measure.js';
import { brief, markdown, type Report } from './harness/report.js';
import { resultsOf } from './harness/results.js';
import type { GroupedRow, Row, Shape } from './harness/row.js';
import type { Settings } from './harness/settings.js';
import { rowsOf } from './rows/index.js';

const options = {
  rounds: { type: 'string' },
  duration: { type: 'string', default: '200' },
  'only-herdgate': { type: 'boolean', default: false },
  against: { type: 'string' },
  node: { type: 'string' },
  set: { type: 'string', multiple: true },
  timeline: { type: 'boolean', default: false },
  profile: { type: 'boolean', default: false },
  json: { type: 'boolean', default: false },
  help: { type: 'boolean', short: 'h', default: false },
} as const;

function listed({ name, group, work, storm }: GroupedRow, at: number, rows: GroupedRow[]): string {
  const heading = rows[at - 1]?.group === group ? '' : `\n${group}\n`;
  const shape = Object.entries(storm?.shape ?? {}).map((entry) => entry.join('='));
  return `${heading}  ${name.padEnd(28)} ${work}${storm ? `\n${' '.repeat(33)}${shape.join(',')}` : ''}`;
}

const help = `Usage: npm run bench -- [options] [row | group | start of row names]...

Measures herdgate beside its peers, each in a process and on a server of its own. With no name, every row runs;
\`speed\` is every group but the storms.
Prints Markdown to stdout (use \`npm run -s\` to get nothing else) and progress to stderr.
Exits with 1 if a row fails or gives a wrong result. A missed target is only reported.

  --rounds N        Counted rounds (default: 3 to 7 after one to warm up, and 1 of a storm)
  --duration MS     Length of a round that measures a rate (default ${options.duration.default})
  --only-herdgate   Skip the other contenders, and do not install them
  --against REV     Run the herdgate of that git commit too, and give the ratio to it
  --node VERSION    Measure on that Node, from npm's node package, or on the Node at a path
  --set NAME=N,...  Change the storms' sizes and times, which are listed below. Their targets follow
  --timeline        Print each storm's course in steps of half a second, and why calls failed
  --profile         As --only-herdgate, and write the counted rounds' CPU profile to <row>.cpuprofile
  --json            Print JSON, with every contender's figure in every round
  -h, --help        Show this
${rowsOf({}).map(listed).join('\n')}`;

function count(name: string, text: string): number {
  if (!/^[1-9]\d*$/.test(text)) throw new Error(`--${name} must be a whole number above 0, not '${text}'`);
  return Number(text);
}

function readChanges(texts: string[] = []): Shape {
  const read = (text: string): [string, number] => {
    const [, name, value] = text.match(/^\s*(\w+)\s*=\s*(\d+(\.\d+)?)\s*$/) ?? [];
    if (!name) throw new Error(`--set takes a name and a number, as in keys=8000,loadMs=50, not '${text}'`);
    return [name, Number(value)];
  };
  return Object.fromEntries(texts.flatMap((text) => text.split(',')).map(read));
}

function choose(words: string[], changes: Shape): GroupedRow[] {
  const rows = rowsOf(changes);
  const select = (word: string): GroupedRow[] => {
    const exact = rows.filter(
      ({ name, group }) => name === word || group === word || (word === 'speed' && group !== 'storms'),
    );
    const chosen = exact.length > 0 ? exact : rows.filter(({ name }) => name.startsWith(word));
    if (chosen.length === 0) throw new Error(`No row or group is called '${word}'. --help lists them`);
    return chosen;
  };
  const chosen = words.length > 0 ? [...new Set(words.flatMap(select))] : rows;
  const has = (name: string) => (row: Row) => Object.hasOwn(row.storm?.shape ?? {}, name);
  const unknown = Object.keys(changes).find((name) => !chosen.some(has(name)));
  if (unknown) throw new Error(`--set names '${unknown}', which none of these rows has. --help lists what they have`);
  return chosen;
}

async function measureAll(chosen: GroupedRow[], settings: Settings): Promise<Report> {
  const progress = (text: string): void => void process.stderr.write(text);
  const software = versions(chosen, settings);
  const report: Report = { hardware: hardware(), versions: software, settings, results: [], failures: [] };
  for (const [at, row] of chosen.entries()) {
    const start = performance.now();
    progress(`[${at + 1}/${chosen.length}] ${row.name} `);
    try {
      const results = resultsOf(row, await measure(row, settings, progress), settings.against);
      report.results.push(...results);
      progress(` ${results.map(brief).join('; ')} (${Math.round((performance.now() - start) / 1000)} s)\n`);
    } catch (error) {
      const { message } = error as Error;
      report.failures.push({ row: row.name, error: message.split('\n', 1).join() });
      progress(` failed\n${message}\n`);
    }
  }
  return report;
}

async function main(): Promise<void> {
  const { values, positionals } = parseArgs({ options, allowPositionals: true });
  if (values.help) return console.log(help);
  const changes = readChanges(values.set);
  const chosen = choose(positionals, changes);
  const settings: Settings = {
    rounds: values.rounds === undefined ? undefined : count('rounds', values.rounds),
    durationMs: count('duration', values.duration),
    onlyHerdgate: values['only-herdgate'] || values.profile,
    profile: values.profile,
    timeline: values.timeline,
    node: findNode(values.node),
    against: values.against === undefined ? undefined : findCommit(values.against),
    changes,
  };
  if (!settings.onlyHerdgate) installPeers();
  await build();
  if (settings.against) await build(settings.against);
  const report = await measureAll(chosen, settings);
  console.log(values.json ? JSON.stringify(report, null, 2) : markdown(report));
  if (report.failures.length > 0) process.exitCode = 1;
}

// Exiting, unlike dying of the signal, runs the hook that ends the servers.
for (const signal of ['SIGINT', 'SIGTERM']) process.once(signal, () => process.exit(130));

await main().catch((error: Error) => {
  console.error(error.message);
  process.exitCode = 2;
});
