// Nest runs the hooks of its modules in an order that follows the app's imports. herdgate has to start before all of
// them and stop after all of them, so it has two small modules of its own, pinned to the two ends of that order.
import { setTimeout as sleep } from 'node:timers/promises';
import type { DynamicModule, Type } from '@nestjs/common';
import { ModulesContainer } from '@nestjs/core';
import type { Clock } from '../../base/clock.js';
import { ignore } from '../../base/errors.js';
import type { Cache } from '../../cache-aside/api.js';
import type { Locks } from '../../rebuild-lock/locks.js';
import type { AppServices } from './app-services.js';
import { startUp } from './start-up.js';

const POLL_MS = 10;

/** The cache and the locks that the module made. What the app or a test supplied is not among them, and stays open. */
export class Opened {
  cache: Cache | undefined;
  locks: Locks | undefined;
}

/** What happens at the two ends of each phase. Which end comes first depends on the phase and on Nest's version. */
export class Lifecycle {
  readonly #modules: ModulesContainer;
  readonly #services: AppServices;
  readonly #opened: Opened;
  readonly #clock: Clock;
  /** How much longer shutdown may wait for work in flight. */
  #graceMs: number;
  #checkNames = ignore;
  readonly #begun = new Set<string>();

  constructor(modules: ModulesContainer, services: AppServices, opened: Opened, clock: Clock, graceMs: number) {
    this.#clock = clock;
    this.#modules = modules;
    this.#services = services;
    this.#opened = opened;
    this.#graceMs = graceMs;
  }

  init(): void {
    if (this.#isFirstEnd('init')) this.#checkNames = startUp(this.#modules, this.#services);
    else this.#checkNames();
  }

  /** Some apps close their database in this phase, so jobs end before it. The server still takes requests. */
  async destroy(): Promise<void> {
    if (this.#isFirstEnd('destroy')) await this.#waitUntil(() => this.#runningJobs() === 0);
  }

  /** The server has stopped. What is left ends before any module closes, and the cache outlasts them all. */
  async shutDown(): Promise<void> {
    const { cache, locks } = this.#opened;
    if (this.#isFirstEnd('shutdown')) {
      await this.#waitUntil(() => this.#runningJobs() + (cache?.stats().flights ?? 0) === 0);
      return;
    }
    this.#services.isClosed = true;
    // The locks go first: work under a lock may still use the cache.
    await locks?.close({ graceMs: this.#graceMs });
    await cache?.close();
  }

  #isFirstEnd(phase: string): boolean {
    const isFirst = !this.#begun.delete(phase);
    if (isFirst) this.#begun.add(phase);
    return isFirst;
  }

  #runningJobs(): number {
    const stats = this.#opened.locks?.stats();
    return stats ? stats.running + stats.waiting : 0;
  }

  async #waitUntil(isDone: () => boolean): Promise<void> {
    const clock = this.#clock;
    const deadline = clock.now() + this.#graceMs;
    while (!isDone() && clock.now() < deadline) await sleep(POLL_MS);
    this.#graceMs = Math.max(0, deadline - clock.now());
  }
}

class SingleFlightInnerEnd {}
class SingleFlightOuterEnd {}

/** Nest sorts modules by `hooksPriority`, from version 12, and then by `distance`. */
function pinnedAt(rank: number, module: Type): DynamicModule {
  const useFactory = (modules: ModulesContainer, lifecycle: Lifecycle): object => {
    for (const found of modules.values()) {
      if (found.metatype === module) Object.assign(found, { hooksPriority: rank, distance: rank });
    }
    return {
      onModuleInit: () => lifecycle.init(),
      onModuleDestroy: () => lifecycle.destroy(),
      onApplicationShutdown: () => lifecycle.shutDown(),
    };
  };
  return { module, providers: [{ provide: 'hooks', useFactory, inject: [ModulesContainer, Lifecycle] }] };
}

/** The two modules, for `SingleFlightModule` to import. */
export function endModules(): DynamicModule[] {
  return [pinnedAt(Number.POSITIVE_INFINITY, SingleFlightInnerEnd), pinnedAt(-1, SingleFlightOuterEnd)];
}
