import { spawnSync } from 'node:child_process';
import { existsSync, readdirSync } from 'node:fs';
import { delimiter, join } from 'node:path';

/** Each server that the tests start: the programs or files it consists of, and its Debian packages. */
const SERVERS = {
  redis: { files: ['redis-server'], packages: ['redis-server'] },
  twemproxy: { files: ['nutcracker'], packages: ['nutcracker'] },
  openssl: { files: ['openssl'], packages: ['openssl'] },
  postgres: { files: ['initdb', 'postgres'], packages: ['postgresql'] },
  mariadb: { files: ['mariadbd', 'mariadb-install-db'], packages: ['mariadb-server'] },
  etcd: { files: ['etcd'], packages: ['etcd-server'] },
  zookeeper: { files: ['java', 'zookeeper.jar'], packages: ['zookeeper'] },
  prometheus: { files: ['prometheus', 'promtool'], packages: ['prometheus'] },
};

export type ServerName = keyof typeof SERVERS;
export const serverNames = Object.keys(SERVERS) as ServerName[];

/** The full path of a program or jar. Debian keeps some of them off an ordinary user's PATH. */
export function locate(file: string): string | undefined {
  const postgres = '/usr/lib/postgresql';
  const versions = existsSync(postgres) ? readdirSync(postgres).map((version) => join(postgres, version, 'bin')) : [];
  const folders = [...versions, ...(process.env.PATH ?? '').split(delimiter), '/usr/sbin', '/usr/share/java'];
  return folders.map((folder) => join(folder, file)).find((path) => existsSync(path));
}

const isMissing = (name: ServerName): boolean => !SERVERS[name].files.every(locate);

/** Installs what is missing with apt, as root or through sudo without a password. Returns what is still missing. */
export function installServers(names: ServerName[]): ServerName[] {
  const missing = names.filter(isMissing);
  if (missing.length === 0) return [];
  const packages = missing.flatMap((name) => SERVERS[name].packages);
  console.log(`Not installed: ${missing.join(', ')}.`);

  const isRoot = process.getuid?.() === 0;
  if (locate('apt-get') && (isRoot || spawnSync('sudo', ['-n', 'true']).status === 0)) {
    console.log(`Installing with apt: ${packages.join(' ')}`);
    const apt = (...args: string[]) => {
      const command = ['env', 'DEBIAN_FRONTEND=noninteractive', 'apt-get', '-qq', ...args];
      spawnSync(isRoot ? 'env' : 'sudo', command, { stdio: 'inherit' });
    };
    apt('update');
    apt('install', '-y', '--no-install-recommends', ...packages);
  }

  const left = names.filter(isMissing);
  if (left.length > 0) {
    console.log(`To install them: sudo apt-get install ${left.flatMap((name) => SERVERS[name].packages).join(' ')}`);
  }
  return left;
}
