import slotOf from 'cluster-key-slot';
import { ignore } from '../../base/errors.js';
import {
  type ClusterNodes,
  type Inbox,
  type RedisDriver,
  type Subscription,
  subscribeLater,
  type WireCommand,
} from '../driver.js';
import {
  type AnyClient,
  type Arguments,
  argumentsOf,
  COMMAND_OPTIONS,
  type NodeRedis,
  NodeRedisBase,
  subscribeBeside,
} from './node-redis-shared.js';

interface ClusterNode {
  readonly address: string;
  readonly client?: NodeRedis;
}

export interface NodeRedisCluster extends AnyClient {
  readonly slots: ({ master: ClusterNode } | undefined)[];
  readonly nodeByAddress: Map<string, ClusterNode>;
  /** No public method refreshes the slots. */
  readonly _slots: { rediscover(startWith: NodeRedis): Promise<unknown> };
  nodeClient(node: ClusterNode): Promise<NodeRedis>;
  sendCommand(key: string | undefined, isReadonly: boolean, args: Arguments, options: object): Promise<unknown>;
}

const addressOf = ({ host, port }: { host: string; port: number }): string => `${host}:${port}`;

/** The app's client from `createCluster`. */
export class NodeRedisClusterDriver extends NodeRedisBase<NodeRedisCluster> implements RedisDriver, ClusterNodes {
  readonly database = 0;
  readonly nodes: ClusterNodes = this;
  /** No command is sent as read-only. */
  readonly readsFromReplicas = false;
  /** A replica answers with a redirect, which the client follows. */
  readonly leaveReplica = ignore;

  constructor(client: NodeRedisCluster, onConnection: () => void) {
    super(client, onConnection, (watch) => {
      watch.on('connect', () => watch.onConnection());
      watch.on('node-ready', (node) => watch.onConnection(addressOf(node)));
    });
  }

  protected override get isReady(): boolean {
    return this.client.isReady ?? this.client.slots[0] !== undefined;
  }

  send(command: WireCommand): Promise<unknown> {
    const args = argumentsOf(this.keyPrefix, command);
    return this.client.sendCommand(this.keyPrefix + command.keys[0], false, args, COMMAND_OPTIONS);
  }

  /** Not on a copy of the Cluster client: that cannot be closed while it asks a frozen node for the slots. */
  subscribe(channels: string[], inbox: Inbox): Subscription {
    const master = this.client.slots[slotOf(this.keyPrefix + channels[0])]?.master;
    const opening = master
      ? Promise.resolve(this.client.nodeClient(master))
      : Promise.reject(new Error('The slot has no master'));
    return subscribeLater(opening, (node) => subscribeBeside(node, channels, inbox));
  }

  /** Has the client ask for the slots again. It asks with no timeout, so it is given a node that has just answered. */
  leaveSilentServer(): void {
    if (this.status !== 'ready') return;
    const answers = [...this.client.nodeByAddress.values()].map(async (node) => {
      const client = await this.client.nodeClient(node);
      await client.sendCommand(['eval', 'return 1', '0'], COMMAND_OPTIONS);
      return client;
    });
    Promise.any(answers)
      .then((client) => this.client._slots.rediscover(client))
      .catch(ignore);
  }

  masterOf(slot: number): string {
    return this.client.slots[slot]?.master.address ?? '';
  }

  connectionTo(address: string): unknown {
    const client = this.client.nodeByAddress.get(address)?.client;
    return client?.isReady ? this.watch.connectionsTo(addressOf(client.options?.socket as never)) : undefined;
  }

  sendTo(address: string, command: WireCommand): Promise<unknown> {
    const client = this.client.nodeByAddress.get(address)?.client;
    if (!client) return Promise.reject(new Error('The node has left the Cluster'));
    return client.sendCommand(argumentsOf('', command), COMMAND_OPTIONS);
  }

  /** The client already writes all commands of one turn of the event loop at once. */
  together(send: () => void): void {
    send();
  }
}
