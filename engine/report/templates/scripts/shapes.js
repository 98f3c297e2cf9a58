// A layer's rows as SVG paths. `scale` gives the pixel of a time, as x, and of a value, as y.

const CROWDED = 150; // marks in view, past which they are small and hollow
const MARKS = {
  "triangle-up": (r) => `m0 ${-r}l${r} ${1.8 * r}h${-2 * r}z`,
  "triangle-down": (r) => `m0 ${r}l${r} ${-1.8 * r}h${-2 * r}z`,
  x: (r) => `m${-0.7 * r} ${-0.7 * r}l${1.4 * r} ${1.4 * r}m0 ${-1.4 * r}l${-1.4 * r} ${1.4 * r}`,
  circle: (r) => `m${-r / 2} 0a1 1 0 0 0 ${r} 0a1 1 0 0 0 ${-r} 0`,
};

function path(style, kind, pieces) {
  const look = {
    class: `${kind}${style.pale ? " pale" : ""}`,
    style: `color: var(--${style.colour})`,
    "stroke-width": style.width ?? 1,
  };
  return svgElement("path", { ...look, "data-name": style.name, d: pieces.join("") });
}

// For each kind of layer: `values` that its panel must have room for, by style, and the paths that `draw` one style.
const SHAPES = {
  line: {
    values: (rows) => rows.map((row) => row.y0),
    draw(style, rows, { x, y }) {
      // A missing value breaks the line into runs.
      const runs = [[]];
      for (const row of rows) Number.isFinite(y(row.y0)) ? runs.at(-1).push(row) : runs.at(-1).length && runs.push([]);
      const join =
        style.shape === "steps" ? (row) => `H${x(row.time)}V${y(row.y0)}` : (row) => `L${x(row.time)} ${y(row.y0)}`;
      const lines = runs
        .filter((run) => run.length)
        .map((run) => `M${x(run[0].time)} ${y(run[0].y0)}${run.length > 1 ? run.map(join).join("") : MARKS.circle(3)}`);
      const area = style.filled && rows.length ? [path(style, "area", [...lines, `V${y(0)}H${x(rows[0].time)}z`])] : [];
      return [...area, path(style, style.shape, lines)];
    },
  },
  bands: {
    values: (rows, place) => rows.map((row) => stackedOn(row, place) + row[`y${place}`]),
    draw(style, rows, { x, y, half }, place) {
      const blocks = rows.map((row, at) => {
        const [share, base] = [row[`y${place}`], stackedOn(row, place)];
        const [left, right] = [x(row.time - half), x((rows[at + 1]?.time ?? row.time + 2 * half) - half)];
        return share ? `M${left} ${y(base)}H${right}V${y(base + share)}H${left}z` : "";
      });
      return [path(style, "band", blocks)];
    },
  },
  events: {
    values: (rows, place) => rows.filter((row) => row.style === place).map((row) => row.price),
    draw(style, rows, { x, y, half }, place) {
      const own = rows.filter((row) => row.style === place && Number.isFinite(y(row.price)));
      if (style.shape === "span") {
        return [
          path(
            style,
            "span",
            own.map(
              (row) => `M${x(row.time - half)} ${y(row.price)}H${Math.max(x(row.end - half), x(row.time - half) + 2)}`,
            ),
          ),
        ];
      }
      const isCrowded = rows.length > CROWDED;
      const mark = MARKS[style.shape](isCrowded ? 3 : 6);
      return [
        path(
          style,
          style.shape + (isCrowded ? " crowded" : ""),
          own.map((row) => `M${x(row.time)} ${y(row.price)}${mark}`),
        ),
      ];
    },
  },
};

// The sum of the bands before this one on its side of zero.
function stackedOn(row, place) {
  let sum = 0;
  for (let other = 0; other < place; other++) if (row[`y${other}`] * row[`y${place}`] > 0) sum += row[`y${other}`];
  return sum;
}

function drawCandles(rows, { x, y, half }) {
  const candle = (row) => {
    const [left, right] = [x(row.time - half), x(row.end - half)];
    const middle = Math.floor((left + right) / 2) + 0.5;
    const reach = Math.min(Math.floor((right - left) * 0.35), 14);
    const [top, bottom] = [Math.max(row.open, row.close), Math.min(row.open, row.close)].map(y);
    return `M${middle} ${y(row.high)}V${top}h${reach}V${bottom}h${-2 * reach}V${top}h${reach}M${middle} ${bottom}V${y(row.low)}`;
  };
  const rose = (row) => row.close >= row.open;
  return [
    svgElement("path", { class: "rising", d: rows.filter(rose).map(candle).join("") }),
    svgElement("path", {
      class: "falling",
      d: rows
        .filter((row) => !rose(row))
        .map(candle)
        .join(""),
    }),
  ];
}
