// What every lock store must do. A store's suite is an opener (see stores/memory.ts) and one call of `lockContract`.
import { afterAll, beforeAll, describe } from 'vitest';
import { faultCases } from './contract-faults.js';
import { kindCases } from './contract-kinds.js';
import { operationCases } from './contract-operations.js';
import { processCases } from './contract-processes.js';
import { releaseCases } from './contract-release.js';
import { createRig, type StoreSpec } from './contract-rig.js';

export type { Address, OpenedStore, StoreSpec } from './contract-rig.js';

/** Returns the rig, with which a store's own tests can open locks, proxies and workers on the same servers. */
export function lockContract(name: string, spec: StoreSpec) {
  const rig = createRig(spec);
  beforeAll(rig.start);
  afterAll(rig.stop);
  describe(`the lock contract on ${name}`, () => {
    describe.concurrent('kinds', () => kindCases(rig));
    describe.concurrent('in operation', () => operationCases(rig));
    if (rig.has('release')) describe.concurrent('beside the release', () => releaseCases(rig));
    processCases(rig);
    if (rig.has('proxy')) describe.concurrent('faults', () => faultCases(rig));
  });
  return rig;
}
