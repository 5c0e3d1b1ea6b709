import { describe } from '../base/errors.js';
import type { Log } from '../base/logger.js';
import { hasLostMeaning } from '../base/options.js';
import { DEGRADED, tagIds, versionedId } from './keys.js';
import type { Call } from './load/call.js';
import type { LoadScope } from './load/scope.js';
import { lifetime } from './settings.js';
import type { Draft } from './store/store.js';
import type { Codec } from './values/codec.js';
import { Value } from './values/value.js';

/** The most keys and tags that one entry can depend on. */
const MAX_DEPENDENCIES = 100_000;
/** A value that was built from an old value or a fallback is kept this long, or ten times its load time. */
const DEGRADED_TTL_MS = 1000;

/** Makes a value ready to store: encodes it, and works out its lifetime and what it depends on. */
export class Drafter {
  readonly #codec: Codec;
  readonly #log: Log;

  constructor(codec: Codec, log: Log) {
    this.#codec = codec;
    this.#log = log;
  }

  /** Throws if the value cannot be cached, or a function among the options does. */
  ofValue(call: Call, value: unknown, trace?: string): Draft {
    const { key, settings } = call;
    const { ttlMs, jitter, storeIf, resultTags } = settings;
    const text = this.#codec.encode(value, key);
    const named = resultTags ? resultTagIds(call, resultTags(value) ?? []) : undefined;
    const leavesOld = (storeIf !== undefined && !storeIf(value)) || this.#hasLostTag(call, named);
    const asked = leavesOld
      ? 0
      : typeof ttlMs === 'number'
        ? ttlMs
        : lifetime(atLeastZero(ttlMs(value)), 'ttlMs(value)');
    const { staleMs, staleIfErrorMs } = settings.staleTimes?.(value) ?? settings;
    return {
      text,
      value: new Value(this.#codec, text),
      ttlMs: Math.ceil(asked * (1 - jitter * Math.random())),
      keepMs: Math.max(staleMs, staleIfErrorMs),
      tags: named?.length ? [...new Set([...call.tags, ...named])] : call.tags,
      trace,
      leavesOld,
      hasTooManyTags: false,
    };
  }

  /** As `ofValue`, with the cached calls that the load made. */
  ofLoad(call: Call, value: unknown, scope: LoadScope | undefined, loadMs: number, trace: string | undefined): Draft {
    const draft = this.ofValue(call, value, trace);
    const dependencies = scope?.dependencies;
    if (dependencies?.has(DEGRADED))
      draft.ttlMs = Math.min(draft.ttlMs, Math.ceil(Math.max(DEGRADED_TTL_MS, 10 * loadMs)));
    if (dependencies === undefined) return draft;
    draft.hasTooManyTags = dependencies.size > MAX_DEPENDENCIES;
    if (draft.hasTooManyTags) {
      this.#say(
        call,
        `it is built from over ${MAX_DEPENDENCIES} cached values and tags. Give those calls track: false`,
      );
    } else {
      draft.tags = [...new Set([...draft.tags, ...dependencies.keys()])];
    }
    return draft;
  }

  #hasLostTag(call: Call, tags: readonly string[] | undefined): boolean {
    if (!tags?.some(hasLostMeaning)) return false;
    this.#say(
      call,
      'one of its resultTags holds an object as text, which no invalidation would find. Use a field of it',
    );
    return true;
  }

  #say({ settings }: Call, reason: string): void {
    const message = `A value of ${describe(settings.name)} is not stored: ${reason}`;
    this.#log.once(message, message);
  }
}

/** `expiresAt - Date.now()` of something that has expired. */
function atLeastZero(ms: unknown): unknown {
  return typeof ms === 'number' && ms < 0 ? 0 : ms;
}

/** They count in the same scopes as the call's declared tags. */
function resultTagIds({ id, sharedId, scopes, settings }: Call, named: unknown): readonly string[] {
  const scope = sharedId === undefined ? '' : id.slice(versionedId('', settings).length, id.length - sharedId.length);
  return (scopes ?? [scope]).flatMap((prefix) => tagIds(() => named, prefix));
}
