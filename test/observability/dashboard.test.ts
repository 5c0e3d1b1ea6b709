// needs: redis, prometheus
import { execFile, spawn } from 'node:child_process';
import { readFileSync, writeFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { join, resolve } from 'node:path';
import { promisify } from 'node:util';
import autocannon from 'autocannon';
import { expect, onTestFinished, test } from 'vitest';
import { startRedis } from '../support/redis.js';
import { adopt, end, freePort, program, startServer, tempDir, until } from '../support/server.js';

const shipped = (file: string) =>
  readFileSync(createRequire(import.meta.url).resolve(`herdgate/monitoring/${file}`), 'utf8');
const dashboard = JSON.parse(shipped('grafana-dashboard.json'));
const rules = shipped('prometheus-alerts.yml');
const alerts = Array.from(rules.matchAll(/- alert: (\w+)/g), ([, name]) => name);

/** The example's own configuration, on another port and at a faster pace. */
async function startPrometheus(examplePort: number) {
  const dir = tempDir('prometheus');
  const address = `127.0.0.1:${await freePort()}`;
  const config = readFileSync('examples/monitoring/prometheus.yml', 'utf8')
    .replace(':3000', `:${examplePort}`)
    .replaceAll(': 5s', ': 500ms')
    .replace('../..', resolve('.'));
  writeFileSync(join(dir, 'prometheus.yml'), config);
  const server = await startServer({
    command: [
      program('prometheus'),
      '--config.file=prometheus.yml',
      '--storage.tsdb.path=data',
      `--web.listen-address=${address}`,
    ],
    dir,
    isUp: async () => (await fetch(`http://${address}/-/ready`)).ok,
  });
  onTestFinished(server.stop);
  return async (path: string, parameters = {}) => {
    const answer = await (await fetch(`http://${address}/api/v1/${path}?${new URLSearchParams(parameters)}`)).json();
    if (answer.status !== 'success') throw new Error(`${answer.error} in ${JSON.stringify(parameters)}`);
    return answer.data;
  };
}

/** What Grafana sends when every variable is at "All". */
const expand = (query: string) => query.replaceAll('$__rate_interval', '1m').replace(/\$(job|namespace|name)\b/g, '.*');

test('Prometheus scrapes the example under load, and every query of the dashboard returns data', async () => {
  const redis = await startRedis();
  onTestFinished(redis.stop);
  const port = await freePort();
  const env = { ...process.env, PORT: `${port}`, REDIS_URL: redis.url };
  const example = adopt(spawn(process.execPath, ['--import', 'tsx', 'examples/monitoring/server.ts'], { env }));
  onTestFinished(() => end(example));
  const url = `http://127.0.0.1:${port}`;
  const [api] = await Promise.all([startPrometheus(port), until(() => fetch(`${url}/metrics`))]);

  const product = { path: '/products/1' };
  const requests = [product, product, product, { method: 'POST', path: '/products/1/orders' }];
  const load = autocannon({ url, requests, connections: 8, duration: 50, sampleInt: 50 });
  onTestFinished(() => void load.stop());

  const queries: string[] = dashboard.panels.flatMap(({ targets = [] }) => targets.map(({ expr }) => expand(expr)));
  async function withoutData() {
    const answers = await Promise.all(queries.map((query) => api('query', { query })));
    return queries.filter((_, index) => !answers[index].result.some(({ value }) => Number.isFinite(Number(value[1]))));
  }
  expect(queries.length).toBeGreaterThan(25);
  await expect.poll(withoutData, { timeout: 45_000, interval: 500 }).toEqual([]);
  load.stop();
  expect(await load).toMatchObject({ errors: 0, non2xx: 0 });

  const choices = {};
  for (const { name, query } of dashboard.templating.list.filter(({ type }) => type === 'query')) {
    const [, selector, label] = /^label_values\((.+), (\w+)\)$/.exec(query) ?? [];
    choices[name] = await api(`label/${label}/values`, { 'match[]': expand(selector) });
  }
  expect(choices).toEqual({ job: ['shop'], namespace: ['shop'], name: ['product', 'stock'] });

  // The rule tests bring their own series, and would not notice a metric that the adapter does not have.
  const loaded = (await api('rules')).groups.flatMap((group) => group.rules);
  expect(loaded.map(({ name }) => name)).toEqual(alerts);
  for (const [selector] of rules.matchAll(/herdgate_\w+(\{.*?\})?/g)) {
    expect((await api('query', { query: selector })).result, selector).not.toEqual([]);
  }
  const contended = await (await fetch(`${url}/contended`)).json();
  expect(contended).toMatchObject({ cache: [{ key: "product('1')" }], locks: [{ key: 'stock:1' }] });
});

test('promtool shows each alert firing and staying quiet, and the manual explains it', async () => {
  const file = 'monitoring/prometheus-alerts.test.yml';
  const { stdout } = await promisify(execFile)(program('promtool'), ['test', 'rules', file]);
  expect(stdout).toContain('SUCCESS');
  const cases = readFileSync(file, 'utf8');
  expect(alerts).not.toEqual([]);
  for (const alert of alerts) {
    expect(cases).toMatch(new RegExp(`alertname: ${alert}\n.*\n +exp_alerts:\n`));
    expect(cases).toMatch(new RegExp(`alertname: ${alert}\n.*\n +exp_alerts: \\[\\]`));
    expect(readFileSync('docs/monitoring.md', 'utf8')).toContain(`| \`${alert}\` |`);
  }
});
