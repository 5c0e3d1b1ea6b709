import { createRequire } from 'node:module';
import {
  AbstractGraphQLDriver,
  Args,
  Context,
  Field,
  GraphQLModule,
  GraphQLSchemaHost,
  Info,
  ObjectType,
  Parent,
  Query,
  ResolveField,
  Resolver,
} from '@nestjs/graphql';
import { InjectCache, SingleFlight, SingleFlightModule } from 'herdgate/nestjs';
import { expect, test } from 'vitest';
import { startApp } from './apps.js';

// The build of graphql that Nest loads, not the one that a bundler would pick.
const { graphql } = createRequire(import.meta.url)('graphql');

/** Nest builds the schema and the resolvers. A driver only adds the HTTP endpoint. */
class NoEndpoint extends AbstractGraphQLDriver {
  async start() {}
  async stop() {}
}

export function graphqlBehaviour() {
  let runs = 0;

  @ObjectType()
  class Product {
    @Field(() => String) id;
  }

  @Resolver(() => Product)
  class Products {
    @InjectCache() cache;
    @Query(() => [Product])
    @SingleFlight()
    async products() {
      return [{ id: `p${++runs}` }];
    }
    @SingleFlight()
    @ResolveField(() => String)
    async price(@Parent() product, @Args('currency', { type: () => String }) currency) {
      return `${product.id} ${currency} #${++runs}`;
    }
    @Query(() => String)
    @SingleFlight({ key: (context) => context.user })
    async me(@Context() context) {
      return `${context.user} #${++runs}`;
    }
    @Query(() => String)
    @SingleFlight()
    async myName(@Context('user') user) {
      return `${user} #${++runs}`;
    }
    @Query(() => String)
    @SingleFlight()
    async raw(_root, _args, context) {
      return context.user;
    }
    @Query(() => String)
    hung() {
      return this.cache.getOrRebuild('private-key', () => new Promise(() => {}), { loadTimeoutMs: 1 });
    }
  }

  async function start(resolver) {
    runs = 0;
    const imports = [SingleFlightModule.forRoot(), GraphQLModule.forRoot({ driver: NoEndpoint, autoSchemaFile: true })];
    const { app } = await startApp({ imports, providers: [resolver] });
    const { schema } = app.get(GraphQLSchemaHost);
    return (source, user) => graphql({ schema, source, contextValue: { user, req: { on() {} } } });
  }

  test('queries and fields are cached by their parameters, and users stay apart', async () => {
    const ask = await start(Products);
    for (const user of ['ann', 'bob']) {
      const { data } = await ask('{ products { a: price(currency: "EUR") b: price(currency: "USD") } }', user);
      expect(data).toEqual({ products: [{ a: 'p1 EUR #2', b: 'p1 USD #3' }] });
    }
    for (const field of ['me', 'myName']) {
      runs = 0;
      for (const answer of ['ann #1', 'bob #2', 'ann #1']) {
        expect(await ask(`{ ${field} }`, answer.slice(0, 3))).toEqual({ data: { [field]: answer } });
      }
    }
    expect((await ask('{ raw }', 'ann')).errors[0].message).toMatch(/`key`/);
    expect((await ask('{ hung }')).errors[0].originalError).toMatchObject({
      status: 503,
      message: 'Service Unavailable: a load timed out (LOAD_TIMEOUT)',
    });
  });

  test.each([
    ['@Context', Context],
    ['@Info', Info],
  ])('a resolver that takes %s without a key stops the app', async (name, Parameter) => {
    @Resolver()
    class Unsafe {
      @Query(() => String)
      @SingleFlight()
      async unsafe(@Parameter() _value) {}
    }
    await expect(start(Unsafe)).rejects.toThrow(`Unsafe.unsafe: it takes ${name}()`);
    @Resolver(() => Product)
    class UnsafeField {
      @Query(() => Product)
      product() {}
      @ResolveField(() => String)
      @SingleFlight()
      async unsafe(@Parameter() _value) {}
    }
    await expect(start(UnsafeField)).rejects.toThrow(`UnsafeField.unsafe: it takes ${name}()`);
  });
}
