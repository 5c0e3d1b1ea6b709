import { spawnSync } from 'node:child_process';
import { arch, availableParallelism, cpus, totalmem, type } from 'node:os';
import { locate } from '../../../scripts/servers.js';
import { manifest } from './build.js';
import type { Row, ServerName } from './row.js';
import type { Settings } from './settings.js';

export function hardware(): string {
  const model = cpus()[0]?.model.replace('unknown', '') || arch();
  return `${availableParallelism()} cores (${model}), ${Math.round(totalmem() / 2 ** 30)} GB, ${type()}`;
}

/** The name of a server's software, and the command that prints its version. */
function software(server: ServerName): [name: string, program: string, ...args: string[]] {
  if (server === 'postgres') return ['PostgreSQL', 'postgres', '--version'];
  if (server === 'mariadb') return ['MariaDB', 'mariadbd', '--version'];
  if (server === 'etcd') return ['etcd', 'etcd', '--version'];
  if (server !== 'zookeeper') return ['Redis', 'redis-server', '--version'];
  return ['ZooKeeper', 'java', '-cp', locate('zookeeper.jar') ?? '', 'org.apache.zookeeper.version.VersionInfoMain'];
}

function serverVersion(server: ServerName): [string, string] {
  const [name, program, ...args] = software(server);
  const env = { ...process.env, ETCD_UNSUPPORTED_ARCH: process.arch };
  const { stdout } = spawnSync(locate(program) ?? program, args, { encoding: 'utf8', env });
  return [name, stdout?.match(/\d+(\.\d+)+/)?.[0] ?? 'not found'];
}

export function versions(rows: Row[], { node, onlyHerdgate }: Settings): Record<string, string> {
  const servers = new Set(
    rows.flatMap(({ server = [] }) => (server === 'redis-and-postgres' ? (['redis', 'postgres'] as const) : server)),
  );
  const peers = Object.entries(manifest('.').devDependencies);
  return Object.fromEntries([
    ['herdgate', manifest('../..').version],
    ['Node', node.version],
    ...[...servers].map(serverVersion),
    ...['express', 'fastify', 'hono', '@nestjs/core'].map((name) => [
      name,
      manifest(`../../node_modules/${name}`).version,
    ]),
    ...peers.filter(([name]) => !onlyHerdgate && !name.startsWith('@types/')),
  ]);
}
