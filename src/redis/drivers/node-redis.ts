import { ignore } from '../../base/errors.js';
import type { Inbox, RedisDriver, Subscription, WireCommand } from '../driver.js';
import { argumentsOf, COMMAND_OPTIONS, type NodeRedis, NodeRedisBase, subscribeBeside } from './node-redis-shared.js';

/** The app's client from `createClient`. */
export class NodeRedisDriver extends NodeRedisBase<NodeRedis> implements RedisDriver {
  readonly nodes = undefined;
  /** Closing the app's connection would fail the app's own commands, which a pause alone does not. */
  readonly leaveSilentServer = ignore;

  constructor(client: NodeRedis, onConnection: () => void) {
    super(client, onConnection, (watch) => watch.on('ready', () => watch.onConnection()));
  }

  get database(): number {
    return this.client.options?.database ?? 0;
  }

  send(command: WireCommand): Promise<unknown> {
    return this.client.sendCommand(argumentsOf(this.keyPrefix, command), COMMAND_OPTIONS);
  }

  subscribe(channels: string[], inbox: Inbox): Subscription {
    return subscribeBeside(this.client, channels, inbox);
  }

  leaveReplica(): void {
    if (this.status !== 'ready') return;
    this.client.destroy();
    this.client.connect().catch(ignore);
  }
}
