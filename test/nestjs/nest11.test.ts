// needs: redis
import { vi } from 'vitest';
import { behaviour } from './behaviour.js';

// The real Nest 11, from the package in v11/, stands wherever the suite and the adapter import Nest.
const from11 = await vi.hoisted(async () => {
  const { createRequire } = await import('node:module');
  return createRequire(new URL('v11/package.json', import.meta.url));
});
vi.mock('@nestjs/common', () => from11('@nestjs/common'));
vi.mock('@nestjs/common/constants.js', () => from11('@nestjs/common/constants.js'));
vi.mock('@nestjs/common/enums/route-paramtypes.enum.js', () => from11('@nestjs/common/enums/route-paramtypes.enum.js'));
vi.mock('@nestjs/core', () => from11('@nestjs/core'));
vi.mock('@nestjs/graphql', () => from11('@nestjs/graphql'));
vi.mock('@nestjs/platform-express', () => from11('@nestjs/platform-express'));
vi.mock('@nestjs/platform-fastify', () => from11('@nestjs/platform-fastify'));
vi.mock('@nestjs/testing', () => from11('@nestjs/testing'));

behaviour(11);
