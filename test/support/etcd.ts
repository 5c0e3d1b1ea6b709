import { freePort, program, startServer, tempDir, until } from './server.js';

export interface EtcdOptions {
  /** etcd's own timing, for benchmarks. It syncs every write to disk either way. */
  durable?: boolean;
  /** More flags, by name. */
  flags?: Record<string, string>;
}

const url = (port: number) => `http://127.0.0.1:${port}`;

async function startMember({ durable = false, flags: more }: EtcdOptions, peerPorts: number[], index: number) {
  const dir = tempDir('etcd');
  const port = await freePort();
  const flags = {
    name: `m${index}`,
    'data-dir': `${dir}/data`,
    'listen-client-urls': url(port),
    'advertise-client-urls': url(port),
    'listen-peer-urls': url(peerPorts[index]),
    'initial-advertise-peer-urls': url(peerPorts[index]),
    'initial-cluster': peerPorts.map((peer, at) => `m${at}=${url(peer)}`).join(','),
    ...(durable ? {} : { 'heartbeat-interval': 50, 'election-timeout': peerPorts.length === 1 ? 250 : 600 }),
    ...more,
  };
  const get = async (path: string) => (await fetch(url(port) + path, { signal: AbortSignal.timeout(2000) })).text();
  const server = await startServer({
    command: [program('etcd'), ...Object.entries(flags).map(([name, value]) => `--${name}=${value}`)],
    dir,
    // etcd 3.4 refuses to start on Arm without this.
    env: process.arch === 'arm64' ? { ETCD_UNSUPPORTED_ARCH: 'arm64' } : {},
    isUp: async () => JSON.parse(await get('/health')).health === 'true',
  });
  /** One of the server's Prometheus series. */
  const metric = async (name: string) => Number(new RegExp(`^${name} (.+)`, 'm').exec(await get('/metrics'))?.[1]);
  return { ...server, port, url: url(port), metric };
}

export const startEtcd = async (options: EtcdOptions = {}) => startMember(options, [await freePort()], 0);

export async function startEtcdCluster(options: EtcdOptions = {}) {
  const peerPorts = [await freePort(), await freePort(), await freePort()];
  const nodes = await Promise.all(peerPorts.map((_, index) => startMember(options, peerPorts, index)));
  return {
    nodes,
    leader: () =>
      until(async () => {
        const leads = await Promise.all(nodes.map((node) => node.metric('etcd_server_is_leader').catch(() => 0)));
        return nodes[leads.indexOf(1)] ?? false;
      }),
    stop: () => Promise.all(nodes.map((node) => node.stop())),
  };
}
