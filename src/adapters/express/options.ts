import { IncomingMessage } from 'node:http';
import { UsageError } from '../../base/errors.js';
import { applyOptions, type Checks, callback, invalidOption, predicate, wholeNumber } from '../../base/options.js';
import { internalsOf } from '../../cache-aside/cache.js';
import type { Core } from '../../cache-aside/core.js';
import { manyChecks, type Settings } from '../../cache-aside/settings.js';
import type { HttpOptions } from './api.js';
import type { Rule } from './policy.js';
import type { Outcome } from './stored.js';

/** One use of `singleFlight` or `frontCache`, with its options resolved. */
export interface Config {
  core: Core;
  settings: Settings;
  rule: Rule;
  /** Nothing runs before it, so nothing can want a say in its responses. */
  isFront: boolean;
  bypass: HttpOptions<IncomingMessage>['bypass'];
  fallback: HttpOptions<IncomingMessage>['fallback'];
  maxBodyBytes: number;
}

/** The options as given, each checked. */
export type Given = Partial<Omit<Settings, 'scope' | 'bypass' | 'fallback'>> &
  Partial<Pick<Config, 'bypass' | 'fallback' | 'maxBodyBytes'>> & { cache: Core };

const MIB = 1024 * 1024;
const { scope: _scope, signal: _signal, isFailure: _isFailure, ...cacheChecks } = manyChecks;

const httpChecks = {
  ...cacheChecks,
  cache: (cache: unknown): Core => internalsOf(cache).core,
  bypass: predicate,
  fallback: callback,
  maxBodyBytes: wholeNumber(0, 8 * MIB),
};

/** Checks the common options and the adapter's `own`. */
export function checkOptions<Own>(options: unknown, own: Checks<Own>): Given & Partial<Own> {
  if (options instanceof IncomingMessage) {
    const fix = 'singleFlight({ cache, scope }) or frontCache({ cache }, app)';
    throw new UsageError('INVALID_OPTION', `Got a request in place of options. Call it first: ${fix}`);
  }
  const given = applyOptions({} as Given & Partial<Own>, options, { ...httpChecks, ...own } as never);
  if (given.cache === undefined) throw invalidOption('cache', 'the result of createCache()', undefined);
  return given;
}

/** Lays the options over the cache's defaults, less those that are about the cache's other values. */
export function configure(given: Given, rule: Rule, isFront: boolean): Config {
  const { cache: core, bypass, fallback, maxBodyBytes = MIB, ...options } = given;
  const { ttlMs, ...merged } = { ...core.config.defaults, ...options };
  const settings: Settings = {
    ...merged,
    ttlMs: (value) => {
      const outcome = value as Outcome;
      if (outcome.kind === 'pass') return outcome.lifeMs;
      return typeof ttlMs === 'number' ? Math.min(ttlMs, outcome.lifeMs) : ttlMs({ status: outcome.status });
    },
    // The cache has to know that there is a fallback. The error comes back to the request, which builds it.
    fallback: fallback && ((error) => Promise.reject(error)),
    isFailure: undefined,
    signal: undefined,
    foreground: true,
    shareValues: true,
  };
  return { core, settings, rule, isFront, bypass, fallback, maxBodyBytes };
}
