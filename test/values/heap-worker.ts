// Prints the heap that values take, divided by what they report, for each shape and each way to hold it.
import { Mongoose } from 'mongoose';
import { mongooseTypes } from '../../src/adapters/orm/index.js';
import { Codec } from '../../src/cache-aside/values/codec.js';
import { checkTypes } from '../../src/cache-aside/values/kinds.js';
import { Value } from '../../src/cache-aside/values/value.js';

const times = (length, make) => Array.from({ length }, (_, at) => make(at));
const table = (length, make) => Object.fromEntries(times(length, make));
const mongoose = new Mongoose({ autoCreate: false, autoIndex: false });
const Sale = mongoose.model('Sale', new mongoose.Schema({ name: String, lines: [{ qty: Number }] }));
class Row {}

const SHAPES = {
  latin: (id) => `${id} é`.padEnd(3000, 'x'),
  chinese: (id) => `${id}`.padEnd(3000, '字'),
  'one emoji': (id) => `${id} 😀`.padEnd(3000, 'x'),
  'lone surrogate': (id) => `${id} \ud800`.padEnd(3000, 'x'),
  'cut from long text': (id) => ({ title: `${id} 字`.padEnd(50_000, 'x').slice(100, 3000) }),
  rows: (id) => times(20, (at) => ({ id: at, name: `Товар номер ${id} ${at}`, at: new Date(), price: at + 0.5 })),
  instances: (id) => times(20, (at) => Object.assign(new Row(), { id: at, name: `Product ${id} ${at}` })),
  'a few keys that are data': (id) => table(20, (at) => [`商品-${id}-${at}`, at]),
  'many keys that are data': (id) => table(200, (at) => [`商品-${id}-${at}`, { at }]),
  'keys that are ids': (id) => table(40, (at) => [id * 1000 + at, at]),
  'keys that are years': () => times(20, () => ({ 2026: 1, 2027: 2 })),
  'optional fields': (id) =>
    times(10, (row) => table(10, (at) => [(id * 10 + row) & (1 << at) ? `a${at}` : `b${at}`, 1])),
  floats: (id) => times(500, (at) => id / (at + 1.5)),
  empties: () => times(50, (at) => (at % 2 ? {} : [])),
  collections: (id) => [new Set(times(70, (at) => at)), new Map(times(20, (at) => [at, BigInt(id)]))],
  buffers: (id) => times(10, (at) => Buffer.from(`${id} ${at}`)),
  urls: (id) => times(10, (at) => new URL(`https://example.com/${id}/${at}?page=1`)),
  documents: (id) =>
    Sale.hydrate({ _id: new mongoose.Types.ObjectId(), name: `${id}`.padEnd(2000), lines: [{ qty: 1 }, { qty: 2 }] }),
};

/** As the cache holds a value after one read of it, after three, and with `shareValues`. */
const FORMS = { text: [false], tree: [false, false, false], shared: [true] };
/** A `Value` itself and its place in the list, which the memory tier counts with the entry. */
const VALUE_BYTES = 96;

function used() {
  gc();
  const { heapUsed, arrayBuffers } = process.memoryUsage();
  return heapUsed + arrayBuffers;
}

function fill(make, takes, [from, to]) {
  const codec = new Codec(checkTypes([Row, mongooseTypes(mongoose)], 'types'));
  return times(to - from, (at) => {
    const encoded = codec.encode(make(from + at), 'key');
    // Every other one is as it comes from Redis: a part of a reply that has other entries too.
    const reply = `${'字'.repeat(5000)}${encoded.json}`;
    const value = new Value(codec, at % 2 ? encoded : { json: reply.slice(5000), tagged: encoded.tagged });
    for (const share of takes) value.take(share);
    return value.bytes > 0 && value;
  });
}

const ratios = {};
let nextId = 0;
// Around the tenth collection of a process, a reading can be off by 256 KB, once. So the first shapes are measured twice,
// and their second reading stands.
const shapes = Object.entries(SHAPES);
for (const [shape, make] of [...shapes.slice(0, 2), ...shapes]) {
  for (const [form, takes] of Object.entries(FORMS)) {
    const held = [fill(make, takes, [nextId, nextId + 300])];
    nextId += 300;
    const reported = held[0].reduce((sum, value) => sum + VALUE_BYTES + value.bytes, 0);
    // What is freed when they go, so that the code which V8 compiled meanwhile does not count.
    used();
    const withThem = used();
    held.pop();
    used();
    ratios[`${shape}, ${form}`] = Math.round(((withThem - used()) / reported) * 100) / 100;
  }
}
console.log(JSON.stringify(ratios));
