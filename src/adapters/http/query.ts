// The `ignoreQuery` option.
import { unescape as decode } from 'node:querystring';
import { invalidOption } from '../../base/options.js';

export type IsIgnored = (name: string) => boolean;

export function checkIgnoreQuery(value: unknown, option: string): IsIgnored {
  const list: unknown[] = [value].flat();
  if (!list.every((name): name is string => typeof name === 'string' && /^(\*|[^*,&=?\s]+\*?)$/.test(name))) {
    throw invalidOption(option, "a list of parameter names, such as ['gclid', 'utm_*']", value);
  }
  const exact = new Set(list);
  const prefixes = list.filter((name) => name.endsWith('*')).map((name) => name.slice(0, -1));
  return (name) => exact.has(name) || prefixes.some((prefix) => name.startsWith(prefix));
}

/** The URL without the ignored parameters. The others keep their order and spelling. */
export function withoutIgnored(url: string, isIgnored: IsIgnored): string {
  const start = url.indexOf('?');
  if (start < 0) return url;
  const nameOf = (pair: string): string => decode((pair.split('=', 1)[0] as string).replaceAll('+', ' '));
  const kept = url
    .slice(start + 1)
    .split('&')
    .filter((pair) => !isIgnored(nameOf(pair)));
  return kept.length === 0 ? url.slice(0, start) : url.slice(0, start + 1) + kept.join('&');
}

/** Takes the ignored parameters out of a query that the framework has parsed already. */
export function dropIgnored(query: unknown, isIgnored: IsIgnored): void {
  for (const name of Object.keys(query ?? {})) if (isIgnored(name)) Reflect.deleteProperty(query as object, name);
}
