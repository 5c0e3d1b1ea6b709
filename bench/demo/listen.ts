import { once } from 'node:events';
import type { AddressInfo, Server } from 'node:net';

/** Serves on a free loopback port, and resolves to the URL. */
export async function listen(server: Server, scheme: string): Promise<string> {
  await once(server.listen(0, '127.0.0.1'), 'listening');
  return `${scheme}://127.0.0.1:${(server.address() as AddressInfo).port}`;
}
