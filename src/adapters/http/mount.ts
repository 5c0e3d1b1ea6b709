import { LRUCache } from 'lru-cache';
import type { Engine } from '../../cache-aside/engine.js';
import type { Settings } from '../../cache-aside/settings.js';
import { digest } from './keys.js';
import { type Given, type RequestOptions, type Scope, settingsOf } from './options.js';
import { frontRule, type Rule, routeRule } from './policy.js';
import type { Audience } from './reads.js';

/** So many variants of one URL are kept where the response has no Vary that asks for them. */
const MAX_VARIANTS = 32;
const MAX_COUNTED_URLS = 5000;
const STORED_ID_BYTES = 2_000_000;

/** The refusals that the program should mend, each with its cause and fix. */
const ADVICE: Record<string, string> = {
  personal: 'it read who the user is. Authenticate before singleFlight, and pass scope: (req) => req.user.id',
  'all-headers': 'it listed all request headers. Read them by name, and put loggers before singleFlight',
  variants: `it read a header or user with over ${MAX_VARIANTS} values. Name the header in Vary, or use a scope per user`,
  'request-id': "the response quotes the request's id. Send the id in a header, from earlier middleware",
  rewritten: 'an earlier hook changed its body. Make that change in the handler, or after singleFlight',
  ambiguous: 'it cannot be told from another route. Give each route a singleFlight with a name of its own',
  'lost-scope': 'its scope holds "undefined" or "[object Object]". Return the id itself, or nothing for a guest',
  'lost-tag': 'a tag holds "undefined" or "[object Object]". Build tags from ids, with `?? null` for a missing one',
};

/** Where a mount stands, in words that every process running the same code arrives at. */
export interface Place {
  /** The name for metrics and the breaker, unless the options have one. */
  name: string;
  /** The route, and the source of its handlers. */
  description: unknown;
  /** Counts the cache's earlier mounts that the description cannot see, such as those of another app. */
  rank?: number;
}

interface Registration {
  owner: unknown[];
  isContested: boolean;
}

const registrations = new WeakMap<Engine, Map<string, Registration>>();

/**
 * One use of `singleFlight` or `frontCache` on one route, with its options resolved. Two routes can answer one URL, say
 * one for staff and one for everyone else, so each mount has entries of its own.
 */
export class Mount {
  readonly id: string;
  readonly engine: Engine;
  readonly settings: Settings;
  readonly options: RequestOptions;
  /** `undefined` for `frontCache`. */
  readonly scope: Scope | undefined;
  readonly audience: Audience;
  readonly rule: Rule;
  readonly #description: string;
  #registration: Registration | undefined;
  /** `frontCache` only. */
  readonly #stored: LRUCache<string, true> | undefined;
  #variants: LRUCache<string, Set<string>> | undefined;

  constructor(given: Given, { name, description, rank = 0 }: Place) {
    const { cache, scope } = given;
    this.#description = digest(JSON.stringify([labelOf(given), description])).slice(0, 20);
    this.id = `${this.#description}.${rank}`;
    this.engine = cache;
    // A name has a circuit breaker, and one route that hangs should not shut the others.
    this.settings = settingsOf({ ...given, name: given.name ?? name.slice(0, 256) });
    this.options = given;
    this.scope = scope;
    this.audience = scope === undefined ? 'front' : scope === 'shared' ? scope : 'scoped';
    if (scope === undefined)
      this.#stored = new LRUCache({ maxSize: STORED_ID_BYTES, sizeCalculation: (_, id) => 100 + id.length });
    this.rule = scope === undefined ? frontRule : routeRule(scope === 'shared');
  }

  /** Another mount has the same description, so neither may use the cache. */
  get isAmbiguous(): boolean {
    return this.#registration?.isContested === true;
  }

  /** Takes its description, under a mount path. If a mount of another `owner` has it already, both are ambiguous. */
  register(owner: unknown[], path = ''): this {
    const taken = registrations.get(this.engine) ?? new Map<string, Registration>();
    const registration = taken.get(this.#description + path) ?? { owner, isContested: false };
    registrations.set(this.engine, taken.set(this.#description + path, registration));
    registration.isContested ||= owner.some((part, at) => part !== registration.owner[at]);
    this.#registration = registration;
    return this;
  }

  /** Whether this variant may have an entry. `family` names the response whose reads led to it. */
  admits(family: string, variant: string): boolean {
    this.#variants ??= new LRUCache({ maxSize: MAX_COUNTED_URLS, sizeCalculation: () => 1 });
    const known = this.#variants.get(family) ?? new Set();
    this.#variants.set(family, known);
    // The response itself is the first variant.
    if (known.size < MAX_VARIANTS - 1) known.add(variant);
    return known.has(variant);
  }

  /** Any GET passes `frontCache`, long polls included. Only a URL that it has stored is known to be a load. */
  isKnownToStore(id: string): boolean {
    return this.#stored?.has(id) ?? true;
  }

  noteStored(id: string): void {
    this.#stored?.set(id, true);
  }

  /** Says once why responses go uncached, if the program can mend that. */
  explain(reason: string): void {
    const { name } = this.settings;
    const advice = ADVICE[reason];
    if (advice) this.engine.log.once(`${name} ${reason}`, `A response of ${name} is not cached, since ${advice}`);
  }
}

/** The options that are part of a mount's identity. */
export function labelOf({ name, scope }: Given): string {
  return JSON.stringify([name, String(scope)]);
}
