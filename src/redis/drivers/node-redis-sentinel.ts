import { ignore, StoreUnavailableError } from '../../base/errors.js';
import { type Inbox, type RedisDriver, type Subscription, subscribeLater, type WireCommand } from '../driver.js';
import {
  type AnyClient,
  type Arguments,
  argumentsOf,
  COMMAND_OPTIONS,
  type NodeRedis,
  NodeRedisBase,
  subscribeBeside,
} from './node-redis-shared.js';

export interface NodeRedisSentinel extends AnyClient {
  /** Missing while there is no connection to the master. */
  getMasterNode(): unknown;
  sendCommand(isReadonly: boolean, args: Arguments, options: object): Promise<unknown>;
  /** The only way to the options of the master's connection. */
  _execute<T>(isReadonly: boolean, use: (master: NodeRedis) => Promise<T>): Promise<T>;
}

/** The app's client from `createSentinel`. */
export class NodeRedisSentinelDriver extends NodeRedisBase<NodeRedisSentinel> implements RedisDriver {
  readonly database = 0;
  readonly nodes = undefined;
  /** The client listens to the Sentinels, and follows their new master by itself. */
  readonly leaveReplica = ignore;
  readonly leaveSilentServer = ignore;

  constructor(client: NodeRedisSentinel, onConnection: () => void) {
    super(client, onConnection, (watch) => {
      watch.on('ready', () => watch.onConnection());
      watch.on('topology-change', ({ type }) => type === 'MASTER_CHANGE' && watch.onConnection());
      // No event tells when the connection to the same master is back, so its loss has to stand for that.
      watch.on('client-error', ({ type, error }) => {
        if (type !== 'MASTER') return;
        watch.onConnection();
        watch.lastError = error;
      });
    });
  }

  protected override get isReady(): boolean {
    return this.client.isReady === true && this.client.getMasterNode() !== undefined;
  }

  /** The channels' names hold the database, and are needed before this client tells it. */
  override async confirmDatabase(): Promise<void> {
    const { options } = await this.#master();
    if (!options?.database) return;
    throw new StoreUnavailableError('A node-redis Sentinel client can use only database 0. For another, use ioredis');
  }

  send(command: WireCommand): Promise<unknown> {
    return this.client.sendCommand(false, argumentsOf(this.keyPrefix, command), COMMAND_OPTIONS);
  }

  /** Not on a copy of the Sentinel client: that cannot be closed while it connects to a frozen master. */
  subscribe(channels: string[], inbox: Inbox): Subscription {
    return subscribeLater(this.#master(), (master) => subscribeBeside(master, channels, inbox));
  }

  #master(): Promise<NodeRedis> {
    return this.client._execute(false, async (master) => master);
  }
}
