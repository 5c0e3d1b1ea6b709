import { Batcher } from '../../../redis/batcher.js';
import type { Argument, Script } from '../../../redis/script.js';
import type { Connection } from './connection.js';
import { CLAIM, ENTRY, HANDOVER } from './format.js';

/** One key's part in a claim or a commit. */
export interface LeaseRequest {
  stem: string;
  argument: string;
  usesHandover: boolean;
}

/** A reply, with Redis's time and ours. */
export interface Timed<Reply> {
  reply: Reply;
  micros: string;
  sentAt: number;
}

/** Runs the claim or the commit script on a batch. `lastKeys` follow those of the requests. */
export async function runForEach<Reply>(
  { link }: Connection,
  script: Script,
  shared: Argument,
  requests: LeaseRequest[],
  lastKeys: string[] = [],
): Promise<Timed<Reply>[]> {
  const keys: string[] = [];
  const args = [shared];
  const usesHandover = requests.some((request) => request.usesHandover);
  for (const { stem, argument } of requests) {
    keys.push(stem + ENTRY, stem + CLAIM);
    if (usesHandover) keys.push(stem + HANDOVER);
    args.push(argument);
  }
  keys.push(...lastKeys);
  const sentAt = link.clock.now();
  const [micros, replies] = await link.run<[string, Reply[]]>(script, keys, args);
  // A client with `stringNumbers` gives numbers as text.
  return replies.map((reply) => ({ reply: (reply === '1' ? 1 : reply) as Reply, micros, sentAt }));
}

/** Gathers requests about keys, each of which has a stem. */
export function batcherOf<Request extends { stem: string; argument?: string }, Reply>(
  { link }: Connection,
  send: (requests: Request[], firstKey: string) => Promise<Reply[]>,
): Batcher<Request, Reply> {
  const keyOf = ({ stem }: Request): string => stem + ENTRY;
  return new Batcher<Request, Reply>(link, {
    keyOf,
    bytesOf: ({ argument }) => argument?.length ?? 0,
    send: (requests) => send(requests, keyOf(requests[0] as Request)),
  });
}
