import { once } from 'node:events';
import { type AddressInfo, connect, createServer, type Socket } from 'node:net';

type Direction = 'request' | 'reply';

export interface ProxiedConnection {
  /** The start of what the client sent, to tell a subscriber from a command connection. */
  opening: string;
  /** While true nothing passes, not even a close, as on a network that drops packets. */
  held: boolean;
  hold(): void;
  resume(): void;
  cut(): void;
}

/** A loopback TCP proxy that can hold, cut or lose the traffic to one server of the test. */
export async function startProxy(targetPort: number) {
  const connections = new Set<ProxiedConnection>();
  let holdingAll = false;

  const accept = (client: Socket) => {
    const upstream = connect(proxy.targetPort, '127.0.0.1');
    const backlog: (() => void)[] = [];
    const pass = (step: () => void) => (connection.held ? backlog.push(step) : step());
    const connection: ProxiedConnection = {
      opening: '',
      held: holdingAll,
      hold() {
        connection.held = true;
      },
      resume() {
        connection.held = false;
        for (const step of backlog.splice(0)) step();
      },
      cut() {
        connections.delete(connection);
        client.destroy();
        upstream.destroy();
      },
    };
    const relay = (from: Socket, to: Socket, direction: Direction) => {
      from.setNoDelay().on('error', () => {});
      from.on('data', (chunk) => {
        if (direction === 'request' && connection.opening.length < 2000) connection.opening += chunk.toString('latin1');
        proxy.onData?.(direction, chunk, connection);
        pass(() => to.destroyed || to.write(chunk));
      });
      from.on('close', () => pass(() => to.end(connection.cut)));
    };
    relay(client, upstream, 'request');
    relay(upstream, client, 'reply');
    connections.add(connection);
  };

  const server = createServer(accept).listen(0, '127.0.0.1');
  await once(server, 'listening');
  const proxy = {
    port: (server.address() as AddressInfo).port,
    /** Where new connections go. */
    targetPort,
    connections,
    /** Sees each chunk before it passes, and may hold or cut its connection. */
    onData: undefined as ((direction: Direction, chunk: Buffer, connection: ProxiedConnection) => void) | undefined,
    /** Holds every connection, new ones too. */
    blackHole() {
      holdingAll = true;
      for (const connection of connections) connection.hold();
    },
    heal() {
      holdingAll = false;
      for (const connection of connections) connection.resume();
    },
    /** Lets the next matching request reach the server, then cuts its connection in place of the reply. */
    loseReplyTo(matches: (request: string) => boolean) {
      return new Promise<void>((resolve) => {
        let doomed: ProxiedConnection | undefined;
        proxy.onData = (direction, chunk, connection) => {
          if (direction === 'request' && !doomed && matches(chunk.toString('latin1'))) doomed = connection;
          if (direction === 'reply' && connection === doomed) {
            proxy.onData = undefined;
            connection.cut();
            resolve();
          }
        };
      });
    },
    async stop() {
      for (const connection of connections) connection.cut();
      await new Promise((resolve) => server.close(resolve));
    },
  };
  return proxy;
}
