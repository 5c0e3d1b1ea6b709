// A storm's caches and their database, in this process or spread over several.
import type { Join, Member } from '../contenders/members.js';
import { connect } from '../contenders/redis.js';
import { product, type Value } from '../contenders/values.js';
import { scatter } from '../harness/loop.js';
import type { Contender, Place, Sample } from '../harness/row.js';
import { Database, postgresPool, simulatedPool } from './database.js';
import { Traffic, WrongResult } from './traffic.js';

export interface FleetShape {
  caches: number;
  /** Of the database, over all caches. */
  workers: number;
  loadMs: number;
  /** Load times are spread evenly over `loadMs` ± this share of it. */
  spread?: number;
}

/** A value, and how many writes the database had seen when the query for it was sent. */
export type Versioned = Value & { version: number };

export class Fleet {
  readonly traffic = new Traffic();
  /** A scene raises it for each write to the database. */
  version = 0;
  loadMs: number;
  readonly #members: (Member | undefined)[];

  private constructor(
    readonly database: Database,
    readonly place: Place,
    shape: FleetShape,
  ) {
    this.loadMs = shape.loadMs;
    this.#members = new Array(shape.caches).fill(undefined);
  }

  /** With a PostgreSQL, this process has one of the caches, and its share of the connections. */
  static async open(join: Join, place: Place, shape: FleetShape): Promise<Fleet> {
    const { caches, workers, spread = 0 } = shape;
    const postgres = place.ports[1];
    const pool = postgres
      ? await postgresPool(postgres, Math.max(1, Math.ceil((workers - place.index) / caches)))
      : simulatedPool(workers);
    const fleet = new Fleet(new Database(pool), place, shape);
    const load = async (id: number): Promise<Versioned> => {
      const { version, database, loadMs } = fleet;
      await database.load(loadMs * (1 + spread * (2 * scatter(database.loads) - 1)));
      return { ...product(id), version };
    };
    for (let at = 0; at < caches; at++) {
      if (!postgres || at === place.index) fleet.#members[at] = await join(load, place);
    }
    return fleet;
  }

  /** The caches take turns. Nothing, if it is the turn of one in another process. */
  member(turn: number): Member | undefined {
    return this.#members[turn % this.#members.length];
  }

  read(turn: number, id: number): Promise<Versioned> | undefined {
    return this.member(turn)
      ?.get(id)
      .then((value) => {
        if (value?.id !== id) throw new WrongResult(`Key ${id} gave ${JSON.stringify(value)}`);
        return value as Versioned;
      });
  }

  /** Resolves to a function that sends a signal to this contender's own Redis. */
  async redisSignaller(): Promise<(signal: NodeJS.Signals) => void> {
    const redis = await connect(this.place);
    const pid = Number((await redis.info('server')).match(/^process_id:(\d+)/m)?.[1]);
    redis.disconnect();
    return (signal) => process.kill(pid, signal);
  }
}

/** What happens to a fleet. It resolves to figures of its own, if it has any. */
export type Scene = (fleet: Fleet, join: Join) => Promise<Sample | undefined>;

export function staged(shape: FleetShape, scene: Scene): (join: Join) => Contender {
  return (join) => async (place) => {
    const fleet = await Fleet.open(join, place, shape);
    return async () => ({ ...(await scene(fleet, join)), ...fleet.traffic.sample(), ...fleet.database.sample() });
  };
}
