// needs: redis
import { vi } from 'vitest';
import { behaviour } from './behaviour.js';

// The real Nest 10, from the package in v10/, stands wherever the suite and the adapter import Nest.
const from10 = await vi.hoisted(async () => {
  const { createRequire } = await import('node:module');
  return createRequire(new URL('v10/package.json', import.meta.url));
});
vi.mock('@nestjs/common', () => from10('@nestjs/common'));
vi.mock('@nestjs/common/constants.js', () => from10('@nestjs/common/constants.js'));
vi.mock('@nestjs/common/enums/route-paramtypes.enum.js', () => from10('@nestjs/common/enums/route-paramtypes.enum.js'));
vi.mock('@nestjs/core', () => from10('@nestjs/core'));
vi.mock('@nestjs/graphql', () => from10('@nestjs/graphql'));
vi.mock('@nestjs/platform-express', () => from10('@nestjs/platform-express'));
vi.mock('@nestjs/platform-fastify', () => from10('@nestjs/platform-fastify'));
vi.mock('@nestjs/testing', () => from10('@nestjs/testing'));

behaviour(10);
