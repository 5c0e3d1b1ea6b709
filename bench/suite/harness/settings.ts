import type { Runtime } from './build.js';
import type { Shape } from './row.js';

/** What the command line says about a run. */
export interface Settings {
  /** In place of each row's own number. */
  rounds: number | undefined;
  durationMs: number;
  onlyHerdgate: boolean;
  profile: boolean;
  timeline: boolean;
  node: Runtime;
  /** A commit whose herdgate runs too, under the commit's name. */
  against: string | undefined;
  /** To the storms' shapes. */
  changes: Shape;
}
