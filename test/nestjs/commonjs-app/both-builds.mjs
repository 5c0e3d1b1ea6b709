// The decorators come from the CommonJS build. The module and the cache come from the ESM build.
import { createRequire } from 'node:module';
import { Test } from '@nestjs/testing';
import { createCache } from 'herdgate';
import { SingleFlightModule } from 'herdgate/nestjs';

const require = createRequire(import.meta.url);
const { PageQuery, Products } = require('./products.js');
const start = async (providers) => {
  const imports = [SingleFlightModule.forRoot({ cache: createCache() })];
  return (await Test.createTestingModule({ imports, providers }).compile()).init();
};

const products = (await start([Products])).get(Products);
const run = async () => (await products.list(new PageQuery())).run;
const runs = [await run(), await run(), await products.update().then(run)];
const twice = ['a', 'b'].map((provide) => ({ provide, useClass: Products }));

console.log(
  JSON.stringify({
    nest: Number.parseInt(require('@nestjs/core/package.json').version, 10),
    areTwoBuilds: require('herdgate/nestjs').SingleFlightModule !== SingleFlightModule,
    runs,
    hung: await products.hung().catch((error) => error.status),
    secondInstance: await start(twice).catch((error) => error.message),
  }),
);
