import { StoreUnavailableError } from '../base/errors.js';
import { newToken } from '../base/lease/token.js';
import type { RedisDriver } from './driver.js';
import { unavailable } from './errors.js';
import { Script } from './script.js';

/**
 * What stands behind a client.
 * - `single`: one server has all keys.
 * - `slots`: a Cluster, also behind one address. A command takes the keys of one slot, and pub/sub spans the nodes.
 * - `proxy`: separate servers behind a proxy such as twemproxy. A command takes the keys of one hash tag, since it
 *   runs wherever its first key lives and nothing checks the others. No message reaches another server.
 */
export type Topology = 'single' | 'slots' | 'proxy';

/** Behind a proxy with two equal servers, the chance that all of these probes land on one is 1 in 4 billion. */
const PROBES = 32;

/** Deleting comes first: a full Redis lets a script write once it has begun to. */
const MARK = new Script("redis.call('DEL', KEYS[1]) redis.call('SET', KEYS[1], 1, 'PX', 60000) return 1");
const FIND = new Script("return redis.call('GET', KEYS[#KEYS]) and 1 or 0");
const UNMARK = new Script("return redis.call('DEL', KEYS[1])");

/**
 * Finds out what one address leads to. Proxies and ACLs refuse the commands that would tell, so this tries it: it sets
 * a marker, and looks for it from scripts that are routed by other keys. All keys begin as `sampleKey` does, so that
 * an ACL which allows that key allows them.
 */
export async function detectTopology(driver: RedisDriver, sampleKey: string): Promise<Topology> {
  const start = sampleKey.includes('{') ? sampleKey.split('}', 1)[0] : `${sampleKey}{`;
  const tag = `${start}~${newToken()}`;
  const marker = `${tag}}:probe`;
  const run = (script: Script, ...keys: string[]): Promise<unknown> => driver.send(script.inFull(keys, []));
  // The varying part is not last, since some hash functions send keys that differ only there to one server.
  const probes = (keyOf: (token: string) => string): string[] =>
    Array.from({ length: PROBES }, (_, index) => keyOf(`${index}.${index * 7919}.${newToken()}`));

  async function isFoundFrom(routes: string[]): Promise<boolean> {
    const replies = await Promise.all([
      run(MARK, marker),
      ...routes.map((route) => run(FIND, route, marker)),
      run(UNMARK, marker),
    ]);
    if (Number(replies.at(-1)) !== 1) throw new Error('Redis lost a key as soon as it was set');
    return replies.every((reply) => Number(reply) === 1);
  }

  const otherTags = probes((token) => `${tag}${token}}:probe`);
  try {
    if (await isFoundFrom(otherTags)) return 'single';
  } catch (error) {
    if (!/^(CROSSSLOT|MOVED)/.test((error as Error).message)) throw error;
    await Promise.all(otherTags.map((key) => run(FIND, key))).catch((cause: Error) => {
      if (!cause.message.startsWith('MOVED')) throw cause;
      throw unavailable('This is one node of a Redis Cluster', cause, 'pass a Cluster client');
    });
    return 'slots';
  }
  if (await isFoundFrom(probes((token) => `${tag}}:${token}`))) return 'proxy';
  throw new StoreUnavailableError(
    'The proxy before Redis sends keys of one hash tag to different servers (in twemproxy, set hash_tag: "{}")',
  );
}

/** The part of a key that decides its server: what stands between the first braces, or else all of it. */
export function hashTagOf(key: string): string {
  const open = key.indexOf('{');
  const close = key.indexOf('}', open);
  return open < 0 || close <= open + 1 ? key : key.slice(open + 1, close);
}
