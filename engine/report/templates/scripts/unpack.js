// Reads the blocks that packing.py wrote. A table is unpacked a chunk at a time, when its rows are first needed.

const MISSING = 999; // the exponent that stands for NaN
const POWERS_OF_TEN = Array.from({ length: 309 }, (_, power) => Number(`1e${power}`));

async function inflate(base64) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let place = 0; place < text.length; place++) bytes[place] = text.charCodeAt(place);
  const stream = new Response(bytes).body.pipeThrough(new DecompressionStream("deflate"));
  return new Uint8Array(await new Response(stream).arrayBuffer());
}

// The JSON in one block. Each chunk of its tables carries its own block along.
async function unpackJson(blocks, number) {
  const json = new TextDecoder().decode(await inflate(blocks[number]));
  return JSON.parse(json, (key, value) => (key === "block" ? blocks[value] : value));
}

function chunkColumns(chunk) {
  chunk.columns ??= inflate(chunk.block).then((bytes) => decodeColumns(bytes, chunk.rows));
  return chunk.columns;
}

function decodeColumns(bytes, rows) {
  let offset = bytes.indexOf(10) + 1;
  const columns = {};
  for (const { name, labels, parts } of JSON.parse(new TextDecoder().decode(bytes.subarray(0, offset)))) {
    const [integers, exponents] = parts.map((part) =>
      addUp(part, bytes.subarray(offset, (offset += part.bytes * rows)), rows),
    );
    if (labels) columns[name] = integers.map((code) => labels[code]);
    else columns[name] = exponents ? integers.map((digits, row) => scaled(digits, exponents[row])) : integers;
  }
  return columns;
}

// Whole numbers from their changes, which are stored a byte at a time with the sign in the lowest bit.
function addUp({ first, step, bytes }, planes, rows) {
  const integers = [];
  for (let row = 0, value = first; row < rows; row++) {
    let change = 0;
    for (let place = bytes - 1; place >= 0; place--) change = change * 256 + planes[place * rows + row];
    value += step * (planes[row] & 1 ? -(change + 1) / 2 : change / 2);
    integers.push(value);
  }
  return integers;
}

function scaled(digits, exponent) {
  if (exponent === MISSING) return NaN;
  return exponent < 0 ? digits / POWERS_OF_TEN[-exponent] : digits * POWERS_OF_TEN[exponent];
}

// All the columns of a table.
async function allColumns(table) {
  const chunks = await Promise.all(table.chunks.map(chunkColumns));
  return Object.fromEntries(table.names.map((name) => [name, [].concat(...chunks.map((columns) => columns[name]))]));
}

// The rows, as objects, that overlap the times from `from` up to `to`.
// With `neighbours`, also the row on either side, which a line needs to reach the edges.
async function rowsBetween(table, from, to, neighbours = false) {
  const { chunks, names } = table;
  const overlaps = (chunk) => chunk.from < to && chunk.to >= from;
  const adjoins = (_, place) => !(chunks[place - 1]?.to >= to) && !(chunks[place + 1]?.from < from);
  const needed = chunks.filter(neighbours ? adjoins : overlaps);
  const rows = [];
  let before, after;
  for (const columns of await Promise.all(needed.map(chunkColumns))) {
    const rowAt = (row) => Object.fromEntries(names.map((name) => [name, columns[name][row]]));
    columns.time.forEach((time, row) => {
      if (time >= to) after ??= rowAt(row);
      else if (time >= from || columns.end?.[row] > from) rows.push(rowAt(row));
      else before = () => rowAt(row);
    });
  }
  return neighbours ? [before?.(), ...rows, after].filter(Boolean) : rows;
}

// How many such rows there are at the least, known without unpacking any.
function rowsAtLeast(table, from, to) {
  return table.chunks.reduce((sum, chunk) => sum + (chunk.from >= from && chunk.to <= to ? chunk.rows : 0), 0);
}

// The times in the chunk that holds `time`, and in the chunks on either side.
async function timesNear(table, time) {
  const place = Math.max(
    table.chunks.findLastIndex((chunk) => chunk.from <= time),
    0,
  );
  const chunks = table.chunks.slice(Math.max(place - 1, 0), place + 2);
  return (await allColumns({ names: ["time"], chunks })).time;
}
