import type { ModulesContainer } from '@nestjs/core';
import { runTransaction } from '../../base/transaction.js';
import { inTransaction, refuseArguments } from '../../cache-aside/calls/decorator/in-transaction.js';
import { type NestDecorator, nestDecorator, toCompletion } from './decorators.js';

/** The `TransactionHost` of @nestjs-cls/transactional is known by these, since that package may not be installed. */
const METHODS = ['withTransaction', 'withoutTransaction', 'isTransactionActive'];

interface TransactionHost {
  withTransaction(this: unknown, ...args: unknown[]): Promise<unknown>;
}

const JOINED = Symbol.for('herdgate.nestjs.joined');

/** The propagation modes that open no transaction of their own. */
const OPENS_NONE: unknown[] = ['SUPPORTS', 'NOT_SUPPORTED', 'NEVER'];

/** Runs a method inside `transactional`. An Observable runs to its end there. */
export function InTransaction(...none: []): NestDecorator {
  refuseArguments(none);
  return nestDecorator('@InTransaction', undefined, (method) => ({ call: inTransaction(toCompletion(method)) }));
}

/**
 * Has the caches join the transactions of @nestjs-cls/transactional, if the app uses it. That library tells nobody of a
 * commit, but every transaction goes through `withTransaction`. The class is changed, as its instances may not exist yet.
 */
export function joinClsTransactions(modules: ModulesContainer): void {
  for (const { providers } of modules.values()) {
    for (const { metatype } of providers.values()) {
      const host: TransactionHost | undefined = metatype?.prototype;
      if (host && METHODS.every((name) => name in host)) join(host);
    }
  }
}

function join(host: TransactionHost): void {
  if (JOINED in host) return;
  const { withTransaction } = host;
  Object.defineProperty(host, JOINED, { value: true });
  host.withTransaction = function (...args) {
    const run = (): Promise<unknown> => withTransaction.apply(this, args);
    return OPENS_NONE.includes(args[0]) ? run() : runTransaction(run, false);
  };
}
