import { createRequire } from 'node:module';
import { HttpStatus } from '@nestjs/common';
import { describe, expect, test } from 'vitest';
import { graphqlBehaviour } from './graphql.js';
import { httpBehaviour } from './http.js';
import { moduleBehaviour } from './module.js';
import { providerBehaviour } from './providers.js';

export function behaviour(major) {
  test(`this is Nest ${major}`, () => {
    const nest11 = createRequire(new URL('v11/package.json', import.meta.url))('@nestjs/common');
    expect(HttpStatus === nest11.HttpStatus).toBe(major === 11);
  });
  describe('the module', moduleBehaviour);
  describe('providers', providerBehaviour);
  describe.each(['express', 'fastify'])('controllers on %s', httpBehaviour);
  describe('resolvers', graphqlBehaviour);
}
