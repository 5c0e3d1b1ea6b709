import type { ICompare, IKeyValue, IRangeResponse, IRequestOp } from 'etcd3';

/** Keys are held as latin1 text, which keeps every byte of a namespace's prefix. */
export const bytes = (path: string): Buffer => Buffer.from(path, 'latin1');
export const text = (key: Buffer): string => key.toString('latin1');

/** The keys below `parent/`. In ASCII, 0 follows the slash. */
export const below = (parent: string): { key: Buffer; range_end: Buffer } => ({
  key: bytes(`${parent}/`),
  range_end: bytes(`${parent}0`),
});

export const onlyIf = (condition: ICompare, operation: IRequestOp): IRequestOp => ({
  request_txn: { compare: [condition], success: [operation] },
});

export const oldestFirst = ({ kvs }: IRangeResponse): IKeyValue[] =>
  kvs.sort((a, b) => Number(a.create_revision) - Number(b.create_revision));
