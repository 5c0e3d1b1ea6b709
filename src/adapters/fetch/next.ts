// Next's `cookies()`, `headers()` and `draftMode()` do not read the `Request`. They read a store that Next made before
// the handler was called. Next has no public way to reach it.
import type { AsyncLocalStorage } from 'node:async_hooks';
import type { Run } from '../http/port.js';
import { intercept } from '../http/watch.js';
import { observedHeaders } from './watch.js';

/** Next keeps this module out of its bundles, so that they share it. Before version 15 it has the second name. */
const STORAGE_FILE = /[\\/]next[\\/].*[\\/](work-unit|request)-async-storage\.external\.js$/;

let storages: AsyncLocalStorage<object>[] = [];

/** Watches what a route handler reads through Next. If the store cannot be found, its credentials count as read. */
export function watchNext(run: Run): void {
  const { reads } = run;
  if (storages.length === 0) storages = loadedStorages();
  const store = storages.map((storage) => storage.getStore()).find(Boolean);
  if (store === undefined || !('headers' in store && 'cookies' in store)) {
    for (const name of ['authorization', 'cookie']) reads.noteHeader(name);
    return;
  }
  intercept(reads, store, 'headers', (headers: Headers) => observedHeaders(reads, headers));
  for (const key of ['cookies', 'userspaceMutableCookies', 'draftMode']) {
    intercept(reads, store, key, (fromCookies: object) => {
      reads.noteHeader('cookie');
      return withWritesRefused(run, fromCookies);
    });
  }
}

/** Next adds such a cookie to the response later, so a hit would come without it. */
function withWritesRefused(run: Run, fromCookies: object): object {
  return new Proxy(fromCookies, {
    get(_, key) {
      if (key === 'set' || key === 'delete' || key === 'enable' || key === 'disable') run.refuse('set-cookie');
      return Reflect.get(fromCookies, key);
    },
  });
}

/** No import names Next, since a bundler would fail on it in an app that has none. */
function loadedStorages(): AsyncLocalStorage<object>[] {
  const { cache } = process.getBuiltinModule('module').createRequire(process.execPath);
  return Object.keys(cache)
    .filter((file) => STORAGE_FILE.test(file))
    .flatMap((file) => cache[file]?.exports.workUnitAsyncStorage ?? cache[file]?.exports.requestAsyncStorage ?? []);
}
