import { IncomingMessage } from 'node:http';
import { UsageError } from '../../base/errors.js';
import { applyOptions, type Checks, callback, invalidOption, predicate, wholeNumber } from '../../base/options.js';
import { internalsOf } from '../../cache-aside/cache.js';
import type { Engine } from '../../cache-aside/engine.js';
import { manyChecks, type Settings } from '../../cache-aside/settings.js';
import type { FallbackResponse, ResponseSummary } from './api.js';
import { text } from './headers.js';
import { checkIgnoreQuery, type IsIgnored } from './query.js';
import type { Outcome, Stored } from './stored.js';

export type Scope = 'shared' | ((...args: unknown[]) => unknown);

/** The options that are about requests, and not for the cache. */
export interface RequestOptions {
  bypass?: (...args: unknown[]) => boolean;
  fallback?: (error: unknown, ...args: unknown[]) => FallbackResponse | PromiseLike<FallbackResponse>;
  maxBodyBytes: number;
  ignoreQuery?: IsIgnored;
  track?: boolean;
}

/** The options as given, each checked. A `frontCache` has no scope. */
export type Given = Partial<Omit<Settings, 'scope' | 'bypass' | 'fallback'>> &
  RequestOptions & { cache: Engine; scope?: Scope };

const MIB = 1024 * 1024;
const SCOPES = "'shared', or a function such as `(req) => req.user.id`, to say who may get the same response";
const { scope: _scope, signal: _signal, isFailure: _isFailure, ...cacheChecks } = manyChecks;

const httpChecks = {
  ...cacheChecks,
  cache: (cache: unknown): Engine => internalsOf(cache).engine,
  bypass: predicate,
  fallback: callback,
  maxBodyBytes: wholeNumber(0, 8 * MIB),
  ignoreQuery: checkIgnoreQuery,
  resultTags: (): never => {
    throw new UsageError('INVALID_OPTION', "A route's resultTags are its response header: Cache-Tag: user:1, post:2");
  },
};

/** Checks the common options and the adapter's `own`. */
export function checkOptions<Own>(options: unknown, own: Checks<Own>): Given & Partial<Own> {
  if (options instanceof IncomingMessage) {
    const fix = 'singleFlight({ cache, scope }) or frontCache({ cache }, app)';
    throw new UsageError('INVALID_OPTION', `Got a request in place of options. Call it first: ${fix}`);
  }
  const defaults = { maxBodyBytes: MIB } as Given & Partial<Own>;
  const given = applyOptions(defaults, options, { ...httpChecks, ...own } as never);
  if (given.cache === undefined) throw invalidOption('cache', 'the result of createCache()', undefined);
  return given;
}

/** Checks the options of `singleFlight`. */
export function checkRouteOptions(options: unknown): Given {
  const given = checkOptions<{ scope: Scope }>(options, { scope: checkScope });
  checkScope(given.scope);
  if (given.ttlMs === undefined && typeof given.cache.config.defaults.ttlMs === 'function') {
    const message = "Option ttlMs is required here, since the cache's own is about other values";
    throw new UsageError('INVALID_OPTION', message);
  }
  return given;
}

/** Lays the options over the cache's defaults, less those that are about the cache's other values. */
export function settingsOf(given: Given): Settings {
  const { cache, scope, bypass, fallback, maxBodyBytes, ignoreQuery, storeIf, ...options } = given;
  const { ttlMs, ...merged } = { ...cache.config.defaults, ...options };
  return {
    ...merged,
    ttlMs: (value) => {
      const outcome = value as Outcome;
      if (outcome.kind === 'pass') return outcome.lifeMs;
      return Math.min(typeof ttlMs === 'number' ? ttlMs : ttlMs(summaryOf(outcome)), outcome.lifeMs);
    },
    staleTimes: (value) => {
      const outcome = value as Outcome;
      // A marker in place of an error would send every waiter to the handler at once.
      if (outcome.kind === 'pass') return { staleMs: merged.staleMs, staleIfErrorMs: 0 };
      const { staleMs = merged.staleMs, staleIfErrorMs = merged.staleIfErrorMs } = outcome;
      return { staleMs, staleIfErrorMs };
    },
    resultTags: (value) => (value as Partial<Stored>).tags,
    storeIf: storeIf && ((value) => (value as Outcome).kind === 'pass' || storeIf(summaryOf(value as Stored))),
    // The cache has to know that there is a fallback. The error comes back to the request, which builds it.
    fallback: fallback && ((error) => Promise.reject(error)),
    isFailure: undefined,
    signal: undefined,
    foreground: true,
    shareValues: true,
  };
}

function summaryOf({ status, headers }: Stored): ResponseSummary {
  return { status, headers: Object.fromEntries(headers.map(([name, value]) => [name.toLowerCase(), text(value)])) };
}

function checkScope(value: unknown): Scope {
  if (value === 'shared' || typeof value === 'function') return value as Scope;
  throw invalidOption('scope', SCOPES, value);
}
