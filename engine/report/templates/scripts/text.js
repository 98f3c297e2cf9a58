// Numbers, times and rows as text, and elements that hold text. Nothing here writes HTML.

// Times are microseconds since 1970, as in the engine, and are shown in UTC.
const SECOND = 1e6;
const MINUTE = 60 * SECOND;
const HOUR = 60 * MINUTE;
const DAY = 24 * HOUR;

// From the value of a date or a datetime-local input.
function parseTime(text) {
  return Date.parse(`${text}${"0000-01-01T00:00".slice(text.length)}Z`) * 1000;
}

function timeText(time, barLength) {
  const length = barLength >= DAY ? 10 : barLength >= MINUTE ? 16 : 19;
  return new Date(time / 1000).toISOString().slice(0, length).replace("T", " ");
}

// The bar of a row, or its first and last if it spans several.
function barsText({ time, end }, barLength) {
  const first = timeText(time, barLength);
  return end - time > 1.5 * barLength ? `${first} to ${timeText(end - barLength, barLength)}` : first;
}

// `spec` is "time", or one of Python's, such as ".8g", "+.2f" or ".1%".
function valueText(value, spec, barLength) {
  if (Number.isNaN(value)) return "";
  if (!spec) return String(value);
  if (spec === "time") return timeText(value, barLength);
  const [, sign, digits, style] = spec.match(/(\+?)\.(\d+)(.)/);
  return (value + 0).toLocaleString("en-US", {
    ...(style === "g"
      ? { maximumSignificantDigits: digits }
      : { minimumFractionDigits: digits, maximumFractionDigits: digits }),
    style: style === "%" ? "percent" : "decimal",
    signDisplay: sign ? "exceptZero" : "auto",
  });
}

// A row in its layer's words. A phrase whose value is empty or zero is left out, but a line at zero is worth saying.
function describe(layer, row) {
  const { formats } = layer.levels[0].table;
  const phrases = layer.phrases.filter(([, name]) => row[name] || (layer.kind === "line" && row[name] === 0));
  return phrases
    .map(([words, name]) => words + valueText(row[name], formats[name]))
    .join("")
    .trim();
}

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function svgElement(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}
