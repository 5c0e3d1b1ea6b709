import { resolve } from 'node:path';
import { timeline } from '../storms/measures.js';
import { Entrant } from './entrant.js';
import { contendersOf, familyOf, perSecond, type Row } from './row.js';
import type { Settings } from './settings.js';

/** By contender, herdgate first: for each counted round, one figure per measure. */
export type Figures = Map<string, number[][]>;

const ROUNDS = 3;

/** A rival whose first round is below this share of the best rival's plays no more: no result would show it. */
const HOPELESS = 0.5;

type Progress = (text: string) => void;

/** Waits for all, so that nothing is still starting when the first failure leads to the clean-up. */
async function settle(work: Promise<unknown>[]): Promise<void> {
  await Promise.allSettled(work);
  await Promise.all(work);
}

/** One row's run. */
class Contest {
  readonly figures: Figures;
  readonly entrants: Entrant[];

  constructor(
    readonly row: Row,
    readonly settings: Settings,
    readonly progress: Progress,
  ) {
    const peers = settings.onlyHerdgate ? [] : Object.keys(contendersOf(row)).slice(1);
    const names = ['herdgate', ...(settings.against ? [settings.against] : []), ...peers];
    this.figures = new Map(names.map((name) => [name, []]));
    this.entrants = names.map((name) => new Entrant(name, row, settings));
  }

  get rounds(): number {
    return Math.min(this.settings.rounds ?? this.row.rounds ?? ROUNDS, this.row.maxRounds ?? Infinity);
  }

  isHopeless({ name }: Entrant): boolean {
    const { rivals = {}, measures } = this.row;
    const first = (rival: string): number => this.figures.get(rival)?.[0]?.[0] ?? 0;
    const isBestOnlyShown = measures.every(({ of, against }) => of === perSecond && against !== familyOf(name));
    return name in rivals && isBestOnlyShown && first(name) < HOPELESS * Math.max(...Object.keys(rivals).map(first));
  }

  /** An earlier commit may lack what a row uses. It then drops out, where any other contender fails the row. */
  async attempt(entrant: Entrant, step: () => Promise<unknown>): Promise<void> {
    if (!this.figures.has(entrant.name)) return;
    try {
      await step();
    } catch (error) {
      if (!entrant.isBaseline) throw error;
      this.figures.delete(entrant.name);
      this.progress(` (left out ${(error as Error).message.split('\n', 1)})`);
    }
  }

  start(entrants: Entrant[]): Promise<void> {
    return settle(entrants.map((entrant) => this.attempt(entrant, () => entrant.start())));
  }

  count(entrant: Entrant, round: number): Promise<void> {
    return this.attempt(entrant, async () => {
      const { figures, samples } = await entrant.play(round, this.settings.durationMs);
      this.figures.get(entrant.name)?.push(figures);
      if (this.row.storm && this.settings.timeline) this.progress(`\n${entrant.name}\n${timeline(samples)}\n`);
    });
  }

  /** With `--profile`, records what herdgate's first process does during `work`. */
  async profiled(work: () => Promise<void>): Promise<void> {
    const worker = this.settings.profile ? this.entrants[0]?.workers[0] : undefined;
    await worker?.('startProfile');
    await work();
    if (!worker) return;
    const file = resolve(`${this.row.name}.cpuprofile`);
    await worker('saveProfile', file);
    this.progress(` ${file}`);
  }

  /** Only one contender works at a time, and each round starts with another, so drift hits all alike. */
  async interleave(): Promise<void> {
    const { row, settings, entrants } = this;
    await this.start(entrants);
    for (const entrant of entrants) {
      await this.attempt(entrant, () => entrant.play(0, row.warmUpMs ?? 1.5 * settings.durationMs));
    }
    await this.profiled(async () => {
      for (let round = 1; round <= this.rounds; round++) {
        this.progress('.');
        const playing = entrants.filter((entrant) => round === 1 || !this.isHopeless(entrant));
        const shift = round % playing.length;
        for (const entrant of [...playing.slice(shift), ...playing.slice(0, shift)]) await this.count(entrant, round);
      }
    });
  }

  /** A storm leaves a backlog or a dead Redis behind, so each contender is stopped before the next one starts. */
  async storm(arePeersTogether: boolean): Promise<void> {
    const alone = this.entrants.filter((entrant, at) => at === 0 || entrant.isBaseline || !arePeersTogether);
    const heats = [...alone.map((entrant) => [entrant]), this.entrants.slice(alone.length)];
    for (let round = 1; round <= this.rounds; round++) {
      for (const heat of heats.filter(({ length }) => length > 0)) {
        this.progress('.');
        await this.start(heat);
        const play = (): Promise<void> => settle(heat.map((entrant) => this.count(entrant, round)));
        await (heat === heats[0] ? this.profiled(play) : play());
        await this.stop();
      }
    }
  }

  stop(): Promise<void> {
    return settle(this.entrants.map((entrant) => entrant.stop()));
  }
}

export async function measure(row: Row, settings: Settings, progress: Progress): Promise<Figures> {
  const contest = new Contest(row, settings, progress);
  try {
    await (row.storm ? contest.storm(row.storm.arePeersTogether) : contest.interleave());
    return contest.figures;
  } finally {
    await contest.stop();
  }
}
