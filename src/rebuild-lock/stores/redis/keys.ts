// The names of the locks' keys in Redis. They are part of the stored format.

/**
 * Locks are spread over 16 hash tags. With a slot for each lock, a Cluster could batch nothing, and would need
 * a fence counter for each lock.
 */
const BUCKET_BITS = 4;
const TAGS = Array.from({ length: 2 ** BUCKET_BITS }, (_, bucket) => `{${bucket}}`);
export const LOCK_PREFIXES = TAGS.map((tag) => `herdgate:lock:${tag}:`);

/** The top bits of the FNV-1a hash of the key's UTF-16 units, mixed once more so that the last unit counts. */
function bucketOf(key: string): number {
  let hash = 0x811c9dc5;
  for (let at = 0; at < key.length; at++) hash = Math.imul(hash ^ key.charCodeAt(at), 0x01000193);
  return Math.imul(hash, 0x9e3779b1) >>> (32 - BUCKET_BITS);
}

export const lockKey = (key: string): string => LOCK_PREFIXES[bucketOf(key)] + key;
export const jobKey = (key: string): string => `herdgate:job:${TAGS[bucketOf(key)]}:${key}`;
export const fenceKey = (key: string, isSharded: boolean): string =>
  isSharded ? `herdgate:fence:${TAGS[bucketOf(key)]}` : 'herdgate:fence';
