import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import { connect } from 'node:net';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { locate } from '../../scripts/servers.js';
import { freePort, program, startServer, tempDir, until } from './server.js';

export interface ZooKeeperOptions {
  /** ZooKeeper's own defaults, for benchmarks: every write is synced to disk, and a tick is 2 s. */
  durable?: boolean;
  /** More lines for zoo.cfg. */
  config?: string[];
}

/** Sends a four-letter command. */
async function ask(port: number, command: string) {
  const socket = connect(port, '127.0.0.1').setTimeout(2000, () => socket.destroy());
  await once(socket, 'connect');
  socket.write(command);
  return text(socket);
}

async function startNode({ durable = false, config = [] }: ZooKeeperOptions, id?: number) {
  const dir = tempDir('zookeeper');
  const port = await freePort();
  const quick = ['tickTime=200', 'maxSessionTimeout=60000', 'forceSync=no', 'preAllocSize=1024'];
  const lines = [`dataDir=${dir}`, `clientPort=${port}`, 'clientPortAddress=127.0.0.1', 'admin.enableServer=false'];
  lines.push('maxClientCnxns=0', '4lw.commands.whitelist=srvr', ...(durable ? ['tickTime=2000'] : quick));
  writeFileSync(join(dir, 'zoo.cfg'), [...lines, ...config].join('\n'));
  if (id) writeFileSync(join(dir, 'myid'), String(id));
  const jars = [program('zookeeper.jar'), locate('slf4j-simple.jar')].filter(Boolean);
  const jvm = durable ? ['-Xmx1000m'] : ['-Xmx128m', '-XX:TieredStopAtLevel=1', '-XX:+UseSerialGC'];
  jvm.push('-XX:-UsePerfData', '-Dzookeeper.jmx.log4j.disable=true', '-Dorg.slf4j.simpleLogger.defaultLogLevel=warn');
  const main = `org.apache.zookeeper.server.${id ? 'quorum.QuorumPeerMain' : 'ZooKeeperServerMain'}`;
  const mode = async () => /Mode: (\w+)/.exec(await ask(port, 'srvr'))?.[1];
  const server = await startServer({
    command: [program('java'), ...jvm, '-cp', jars.join(':'), main, join(dir, 'zoo.cfg')],
    dir,
    isUp: async () => (await mode()) !== undefined,
  });
  return { ...server, port, connectString: `127.0.0.1:${port}`, mode };
}

export const startZooKeeper = (options: ZooKeeperOptions = {}) => startNode(options);

export async function startZooKeeperEnsemble(options: ZooKeeperOptions = {}) {
  // An election in which two servers both think that they won stalls for `initLimit` ticks.
  const config = ['initLimit=25', 'syncLimit=25', ...(options.config ?? [])];
  for (const id of [1, 2, 3]) config.push(`server.${id}=127.0.0.1:${await freePort()}:${await freePort()}`);
  const nodes = await Promise.all([1, 2, 3].map((id) => startNode({ ...options, config }, id)));
  return {
    nodes,
    connectString: nodes.map((node) => node.connectString).join(','),
    leader: () =>
      until(async () => {
        const modes = await Promise.all(nodes.map((node) => node.mode().catch(() => {})));
        return nodes[modes.indexOf('leader')] ?? false;
      }),
    stop: () => Promise.all(nodes.map((node) => node.stop())),
  };
}
