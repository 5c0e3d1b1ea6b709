import { type Checks, callback, flag, milliseconds, wholeNumber } from '../../base/options.js';
import { manyChecks, type Settings } from '../settings.js';

/** The options of a wrapped function or a decorated method, checked and with every default filled in. */
export interface WrapSettings extends Settings {
  key: ((...args: unknown[]) => unknown) | undefined;
  sameData: boolean;
}

export const wrapChecks: Partial<Checks<WrapSettings>> = { ...manyChecks, key: callback, sameData: flag };

/** What `wrapMany` adds. */
export interface BatchSettings {
  maxBatch: number;
  windowMs: number;
}

export const BATCH_DEFAULTS: BatchSettings = { maxBatch: 1000, windowMs: 0 };

export const wrapManyChecks: Partial<Checks<WrapSettings & BatchSettings>> = {
  ...wrapChecks,
  maxBatch: wholeNumber(1, 10_000),
  windowMs: milliseconds(0, 60_000),
};
