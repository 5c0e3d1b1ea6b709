import type { Settings } from '../settings.js';

/** One call for one key, with its options resolved. */
export interface Call {
  readonly id: string;
  /** In a scope: the id without it. Invalidating that id reaches the entries of all scopes. */
  readonly sharedId?: string | undefined;
  /** The prefixes of the scopes in which its `resultTags` count, if that is not only the scope of its id. */
  readonly scopes?: readonly string[] | undefined;
  /** The key as the user knows it. */
  readonly key: string;
  readonly settings: Settings;
  readonly tags: readonly string[];
  /** Its load does not count under the limit on loads. */
  readonly isUnlimited?: boolean | undefined;
}
