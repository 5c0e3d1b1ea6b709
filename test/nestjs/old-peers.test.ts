import { afterEach, expect, test, vi } from 'vitest';

afterEach(() => {
  vi.resetModules();
  for (const peer of ['@nestjs/common', 'rxjs']) vi.doUnmock(peer);
});

test.each([
  ['@nestjs/common', 'ConfigurableModuleBuilder', /needs @nestjs\/common 10 or later/],
  ['rxjs', 'mergeMap', /needs rxjs 7.2 or later/],
])('a version of %s without %s is refused', async (peer, name, message) => {
  vi.doMock(peer, async (original) => ({ ...(await original()), [name]: undefined }));
  const { SingleFlightModule } = await import('herdgate/nestjs');
  expect(() => SingleFlightModule.forRoot()).toThrow(message);
  expect(() => SingleFlightModule.forRootAsync({ useFactory: () => ({}) })).toThrow(message);
});
