// Another process with the same models, which may only read what is in Redis.
import { createCache } from 'herdgate';
import { serve } from '../support/worker.js';
import { view } from './view.js';

const opened = new Map();

serve({
  async read(library, urls, namespace, name) {
    if (!opened.has(library)) opened.set(library, await (await import(`./libraries/${library}.ts`)).open(urls));
    const { types, cases } = opened.get(library);
    const cache = createCache({ redis: urls.redis, namespace, types, storeTimeoutMs: 10_000 });
    await cache.ready();
    const value = await cache.getOrRebuild(name, () => Promise.reject(new Error('It was no hit')));
    await cache.close();
    return view(cases[name], value);
  },
});
