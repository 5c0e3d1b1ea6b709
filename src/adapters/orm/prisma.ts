import type { ValueType } from '../../cache-aside/values/kinds.js';
import { assertHas } from './checks.js';

/**
 * The `types` for what Prisma returns. Its rows are plain data but for their Decimals.
 *
 * @param Prisma The `Prisma` namespace of the generated client.
 * @example createCache({ redis, namespace: 'shop', types: prismaTypes(Prisma) })
 */
export function prismaTypes(Prisma: { Decimal: new (text: string) => { toJSON(): string } }): ValueType[] {
  assertHas(Prisma, 'Decimal', 'prismaTypes', 'the Prisma namespace that the generated client exports');
  const { Decimal } = Prisma;
  return [{ name: 'Decimal', type: Decimal, encode: (value) => value.toJSON(), decode: (text) => new Decimal(text) }];
}
