import { invalidOption } from '../../../base/options.js';
import { withoutText } from '../../secrets.js';

export interface Server {
  host: string;
  port: number;
}

export interface Address {
  servers: Server[];
  /** Empty, or from its leading slash. */
  path: string;
}

const SERVER = /^(?:\[([\da-f:.]+)\]|([\w.-]+))(?::(\d+))?$/i;
/** What ZooKeeper refuses in a path. */
const ILLEGAL_PART = /^\.\.?$|[\p{Cc}\u{d800}-\u{f8ff}\u{fff0}-\u{10ffff}]/u;

export function parseConnectString(value: unknown, name: string): Address {
  const invalid = (): Error =>
    invalidOption(name, "a list of servers such as 'zk1:2181,zk2:2181/optional/path'", withoutText(value));
  if (typeof value !== 'string') throw invalid();
  const [hosts = '', ...rest] = value.trim().split('/');
  const servers = (hosts.match(/[^\s,]+/g) ?? []).map((server) => {
    const [, ipv6, host = ipv6, digits = 2181] = SERVER.exec(server) ?? [];
    const port = Number(digits);
    if (!host || port < 1 || port > 65_535) throw invalid();
    return { host, port };
  });
  const parts = rest.filter(Boolean);
  if (servers.length === 0 || parts.some((part) => ILLEGAL_PART.test(part))) throw invalid();
  return { servers, path: parts.map((part) => `/${part}`).join('') };
}
