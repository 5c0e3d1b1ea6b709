import type { AnyArguments } from '../../base/decorator.js';
import { RunOnceMethod, type RunOnceOptions } from '../../rebuild-lock/decorator.js';
import { type NestDecorator, nestDecorator, toCompletion, withDefault } from './decorators.js';

/** Options of Nest's `@RunOnce`. `locks` defaults to the app's. */
export type NestRunOnceOptions<Args extends unknown[] = AnyArguments> = Partial<RunOnceOptions<Args>> &
  Pick<RunOnceOptions, 'everyMs'>;

/**
 * For a method under `@Cron` or `@Interval`, above or below that decorator. One node of the fleet runs each tick, and on
 * the others the method resolves to `undefined`.
 */
export function RunOnce<Args extends unknown[] = AnyArguments>(
  options: NoInfer<NestRunOnceOptions<Args>>,
): NestDecorator<Args> {
  return nestDecorator(
    '@RunOnce',
    options,
    (method) => new RunOnceMethod(toCompletion(method), withDefault(options, 'locks', method)),
  );
}
