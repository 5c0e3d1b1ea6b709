// needs: redis
// The same GraphQL list with nested resolvers, behind DataLoader and behind wrapMany.
import DataLoader from 'dataloader';
import { buildSchema, graphql } from 'graphql';
import { expect, test } from 'vitest';
import { useCaches } from '../support/caches.js';

const suite = useCaches();

const schema = buildSchema(`
  type Query { posts: [Post] }
  type Post { author: User }
  type User { name: String, team: Team }
  type Team { name: String }
`);
const source = '{ posts { author { name team { name } } } }';

/** 100 posts by 20 users in 5 teams. `batched` turns a query by ids into a function of one id. */
function server(batched) {
  const [queries, names] = [[], new Map()];
  const table = (name, rowOf) => async (ids) => {
    queries.push(`${ids.length} ${name}`);
    await new Promise(setImmediate);
    return new Map(ids.map((id) => [id, rowOf(id)]));
  };
  const users = table('users', (id) => ({ name: names.get(id) ?? `user ${id}`, teamId: id % 5 }));
  const teams = table('teams', (id) => ({ name: `team ${id}` }));
  const loadersOfRequest = batched(users, teams);
  async function ask() {
    const { user, team } = loadersOfRequest();
    const author = (id) => user(id).then((row) => ({ ...row, team: () => team(row.teamId) }));
    const posts = Array.from({ length: 100 }, (_, n) => ({ author: () => author(n % 20) }));
    return graphql({ schema, source, rootValue: { posts } });
  }
  return { queries, names, ask, loadersOfRequest };
}

test('wrapMany batches each level as DataLoader does, and shares the rows between requests', async () => {
  const perRequest = (load) => {
    const loader = new DataLoader((ids) => load(ids).then((rows) => ids.map((id) => rows.get(id))));
    return (id) => loader.load(id);
  };
  const cache = await suite.open();
  const theirs = server((users, teams) => () => ({ user: perRequest(users), team: perRequest(teams) }));
  const ours = server((users, teams) => {
    const loaders = { user: cache.wrapMany('user', users), team: cache.wrapMany('team', teams) };
    return () => loaders;
  });

  const tenRequests = ({ ask }) => Promise.all(Array.from({ length: 10 }, ask));
  const expected = await tenRequests(theirs);
  expect(expected[0].data.posts[7]).toEqual({ author: { name: 'user 7', team: { name: 'team 2' } } });
  expect(await tenRequests(ours)).toEqual(expected);
  expect(theirs.queries.toSorted()).toEqual([...Array(10).fill('20 users'), ...Array(10).fill('5 teams')]);
  expect(ours.queries).toEqual(['20 users', '5 teams']);

  ours.names.set(7, 'renamed');
  await ours.loadersOfRequest().user.invalidate(7);
  expect((await ours.ask()).data.posts[7].author.name).toBe('renamed');
  expect(ours.queries.slice(2)).toEqual(['1 users']);
});
