import { once } from 'node:events';
import { createServer, type IncomingHttpHeaders, type RequestListener, request, type Server } from 'node:http';
import type { AddressInfo } from 'node:net';
import express5 from 'express';
import express4 from 'express4';
import type { Cache } from 'herdgate';
import { afterEach, expect } from 'vitest';

export const versions = [
  ['Express 5', express5],
  ['Express 4', express4 as typeof express5],
] as const;

export interface Reply {
  status: number;
  message: string;
  headers: IncomingHttpHeaders;
  bytes: Buffer;
  body: string;
  /** The Cache-Status header, without the cache's name. */
  cache: string | undefined;
}

interface Ask {
  method?: string;
  body?: string;
  signal?: AbortSignal;
  onData?: (chunk: Buffer) => void;
}

/** Sends exactly the given headers, which `fetch` does not, on a connection of its own. */
export function clientOf(port: number) {
  return (path: string, headers: Record<string, string> = {}, { body, onData, ...options }: Ask = {}) =>
    new Promise<Reply>((resolve, reject) => {
      const all = { host: 'shop.test', ...headers };
      const req = request({ host: '127.0.0.1', port, path, headers: all, agent: false, ...options }, (res) => {
        const chunks: Buffer[] = [];
        res.on('data', (chunk) => {
          chunks.push(chunk);
          onData?.(chunk);
        });
        res.on('error', reject).on('end', () => {
          const bytes = Buffer.concat(chunks);
          const cache = (res.headers['cache-status'] as string | undefined)?.replaceAll('herdgate; ', '');
          const { statusCode: status = 0, statusMessage: message = '', headers } = res;
          resolve({ status, message, headers, bytes, body: bytes.toString(), cache });
        });
      });
      req.on('error', reject).end(body);
    });
}

/** Serves listeners on loopback until the test ends. */
export function useServers() {
  const servers: Server[] = [];
  afterEach(() => {
    for (const server of servers.splice(0)) server.close().closeAllConnections();
  });
  return async (listener: RequestListener) => {
    let arrived = 0;
    let closed = 0;
    const server = createServer((req, res) => {
      arrived++;
      res.on('close', () => closed++);
      listener(req, res);
    });
    servers.push(server);
    await once(server.listen(0, '127.0.0.1'), 'listening');
    const { port } = server.address() as AddressInfo;
    return Object.assign(clientOf(port), {
      port,
      /** Resolves once so many requests have come in. */
      arrived: (count: number) => expect.poll(() => arrived).toBeGreaterThanOrEqual(count),
      closed: (count: number) => expect.poll(() => closed).toBeGreaterThanOrEqual(count),
    });
  };
}

/** A leader's client has its response a moment before the cache does. */
export const landed = (cache: Cache) => expect.poll(() => cache.stats().flights).toBe(0);

export const times = <T>(count: number, task: (index: number) => Promise<T>) =>
  Promise.all(Array.from({ length: count }, (_, index) => task(index)));
