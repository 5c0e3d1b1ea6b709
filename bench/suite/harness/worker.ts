// One process of one contender. It runs as tsc compiled it, without a loader.
import { writeFileSync } from 'node:fs';
import { Session } from 'node:inspector/promises';
import { rowsOf } from '../rows/index.js';
import { contendersOf, type Place, type Round, type Shape, type Turn } from './row.js';

let round: Round;
const inspector = new Session();

const methods = {
  async setUp(rowName: string, name: string, place: Place, changes: Shape): Promise<void> {
    const row = rowsOf(changes).find((each) => each.name === rowName);
    const contender = row && contendersOf(row)[name];
    if (!contender) throw new Error(`The build has no ${name} in ${rowName}`);
    round = await contender(place);
  },
  run: (turn: Turn) => round(turn),
  async startProfile(): Promise<void> {
    inspector.connect();
    await inspector.post('Profiler.enable');
    await inspector.post('Profiler.setSamplingInterval', { interval: 200 });
    await inspector.post('Profiler.start');
  },
  async saveProfile(file: string): Promise<void> {
    const { profile } = await inspector.post('Profiler.stop');
    writeFileSync(file, JSON.stringify(profile));
  },
};

export type Methods = typeof methods;

process.on('disconnect', () => process.exit());
process.on('message', ([method, ...args]: [keyof Methods, ...unknown[]]) => {
  Reflect.apply(methods[method], undefined, args).then(
    (value: unknown) => process.send?.({ value }),
    (error: Error) => process.send?.({ error: error.stack }),
  );
});
