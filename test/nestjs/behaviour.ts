import { createRequire } from 'node:module';
import { HttpStatus } from '@nestjs/common';
import { describe, expect, test } from 'vitest';
import { graphqlBehaviour } from './graphql.js';
import { httpBehaviour } from './http.js';
import { lifecycleBehaviour } from './lifecycle.js';
import { moduleBehaviour } from './module.js';
import { providerBehaviour } from './providers.js';

export function behaviour(major) {
  test(`this is Nest ${major}`, () => {
    const require = createRequire(new URL(major === 12 ? 'package.json' : `v${major}/package.json`, import.meta.url));
    expect(Number.parseInt(require('@nestjs/common/package.json').version, 10)).toBe(major);
    expect(HttpStatus).toBe(require('@nestjs/common').HttpStatus);
  });
  describe('the module', moduleBehaviour);
  describe('start-up and shutdown', lifecycleBehaviour);
  describe('providers', providerBehaviour);
  describe.each(['express', 'fastify'])('controllers on %s', httpBehaviour);
  describe('resolvers', graphqlBehaviour);
}
