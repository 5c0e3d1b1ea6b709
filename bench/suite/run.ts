import { parseArgs } from 'node:util';
import { build, installPeers } from './harness/build.js';
import { hardware, versions } from './harness/machine.js';
import { measure, type Settings } from './harness/measure.js';
import { brief, markdown, type Report } from './harness/report.js';
import { resultsOf } from './harness/results.js';
import type { Row } from './harness/row.js';
import { groups, rows } from './rows/index.js';

const options = {
  rounds: { type: 'string', default: '5' },
  duration: { type: 'string', default: '250' },
  'only-herdgate': { type: 'boolean', default: false },
  profile: { type: 'boolean', default: false },
  json: { type: 'boolean', default: false },
  help: { type: 'boolean', short: 'h', default: false },
} as const;

const listing = Object.entries(groups).map(
  ([group, members]) => `${group}\n${members.map(({ name, work }) => `  ${name.padEnd(28)} ${work}`).join('\n')}`,
);

const help = `Usage: npm run bench -- [options] [row | group | start of row names]...

Measures herdgate beside its peers, each in a process and on a server of its own. With no name, every row runs.
Prints Markdown to stdout (use \`npm run -s\` to get nothing else) and progress to stderr.
Exits with 1 if a row fails or gives a wrong result. A missed target is only reported.

  --rounds N        Counted rounds, after one to warm up (default ${options.rounds.default})
  --duration MS     Length of a round that measures a rate (default ${options.duration.default})
  --only-herdgate   Skip the other contenders, and do not install them
  --profile         As --only-herdgate, and write the counted rounds' CPU profile to <row>.cpuprofile
  --json            Print JSON, with every round's figure
  -h, --help        Show this

${listing.join('\n\n')}`;

function count(name: string, text: string): number {
  if (!/^[1-9]\d*$/.test(text)) throw new Error(`--${name} must be a whole number above 0, not '${text}'`);
  return Number(text);
}

function select(word: string): Row[] {
  const exact = new Map(Object.entries(groups)).get(word) ?? rows.filter(({ name }) => name === word);
  const chosen = exact.length > 0 ? exact : rows.filter(({ name }) => name.startsWith(word));
  if (chosen.length === 0) throw new Error(`No row or group is called '${word}'. --help lists them`);
  return chosen;
}

async function measureAll(chosen: Row[], settings: Settings): Promise<Report> {
  const progress = (text: string): void => void process.stderr.write(text);
  const software = versions(chosen, !settings.onlyHerdgate);
  const report: Report = { hardware: hardware(), versions: software, settings, results: [], failures: [] };
  for (const [at, row] of chosen.entries()) {
    const start = performance.now();
    progress(`[${at + 1}/${chosen.length}] ${row.name} `);
    try {
      const results = resultsOf(row, await measure(row, settings, progress));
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
  const chosen = positionals.length > 0 ? [...new Set(positionals.flatMap(select))] : rows;
  const settings = {
    rounds: count('rounds', values.rounds),
    durationMs: count('duration', values.duration),
    onlyHerdgate: values['only-herdgate'] || values.profile,
    profile: values.profile,
  };
  if (!settings.onlyHerdgate) installPeers();
  build();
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
