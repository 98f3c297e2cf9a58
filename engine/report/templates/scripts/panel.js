// One panel of a chart: picks each layer's level of detail, fits the value axis to what is in view, and draws it.

const NARROWEST = 400; // pixels; the coarsest level fits these

// The finest level that fits, and its rows. layers.py made the levels.
async function layerInView(layer, from, to, pixels) {
  const most = Math.max(pixels, NARROWEST) * layer.rows_per_pixel;
  for (const level of layer.levels) {
    const isCoarsest = level === layer.levels.at(-1);
    if (!isCoarsest && rowsAtLeast(level.table, from, to) > most) continue;
    const rows = await rowsBetween(level.table, from, to, layer.kind === "line" || layer.kind === "bands");
    if (isCoarsest || rows.length <= most) return { layer, level, rows };
  }
}

const legendKey = (style) => `${style.colour} ${style.name}`;

class Panel {
  // `drawn` is what layerInView gave for each layer, and `hidden` holds the legend's keys that the reader turned off.
  constructor(panel, drawn, hidden) {
    Object.assign(this, panel);
    this.candles = drawn.find((one) => one.layer.kind === "candles")?.rows ?? [];
    const parts = drawn.flatMap(({ layer, rows }) =>
      layer.styles.map((style, place) => ({
        style,
        place,
        rows,
        shape: SHAPES[layer.kind],
        values: SHAPES[layer.kind].values(rows, place),
      })),
    );
    // Bands stand on each other, so one at zero has a value though it draws nothing.
    const isDrawn = ({ style, place, rows, values }) =>
      style.shape === "band" ? rows.some((row) => row[`y${place}`]) : values.length;
    this.styles = parts.filter(isDrawn).map((part) => part.style);
    this.parts = parts.filter((part) => isDrawn(part) && !hidden.has(legendKey(part.style)));
    this.stretch = this.log ? Math.log10 : (value) => value;
    this.range = this.fit();
    const [low, high] = this.range.map((end) => (this.log ? 10 ** end : end));
    this.ticks = valueTicks(low, high, Math.max(this.height / 38, Math.min(this.height / 16, 4)), this);
  }

  // Orders and lines near the candles are taken in, but a far one must not flatten them.
  fit() {
    const extremes = (values) =>
      values.reduce(([low, high], value) => [Math.min(low, value), Math.max(high, value)], [Infinity, -Infinity]);
    const prices = this.candles.flatMap((row) => [row.low, row.high]).map(this.stretch);
    const [lowest, highest] = extremes(prices);
    const reach = 3 * (highest - lowest);
    const isNear = (value) =>
      Number.isFinite(value) && !(reach > 0 && (value < lowest - reach || value > highest + reach));
    const others = this.parts
      .flatMap((part) => part.values)
      .map(this.stretch)
      .filter(isNear);
    const [low, high] = extremes([...prices, ...others, ...(this.from_zero ? [0] : [])]);
    if (low > high) return [0, 1];
    const room = (high - low) * 0.05 || Math.abs(high) * 0.01 || 0.01;
    return [low - room, high + room];
  }

  // The plot starts `left` pixels in, after the labels. `marked` is a stretch of time to highlight.
  draw({ x, half, left, width, dates }, marked) {
    const [low, high] = this.range;
    const y = (value) =>
      Math.round(Math.max(-1e5, Math.min(1e5, ((high - this.stretch(value)) / (high - low)) * this.height)) * 10) / 10;
    const scale = { x, y, half };
    const grid = [
      ...this.ticks.map(([value]) => `M0 ${y(value)}H${width}`),
      ...dates.map(([time]) => `M${x(time)} 0V${this.height}`),
    ];
    const plot = svgElement(
      "svg",
      { x: left, width, height: this.height },
      svgElement("path", { class: "grid", d: grid.join("") }),
      ...this.drawShadings([...this.shadings, ...marked], x, width),
      ...drawCandles(this.candles, scale),
      ...this.parts.flatMap(({ shape, style, rows, place }) => shape.draw(style, rows, scale, place)),
    );
    const labels = this.ticks.map(([value, label]) =>
      svgElement("text", { x: left - 6, y: y(value) + 4, "text-anchor": "end" }, label),
    );
    return [
      element("h4", {}, this.title + (this.log ? ", on a log scale" : "")),
      svgElement("svg", { height: this.height }, plot, ...labels),
    ];
  }

  // A label that would run into the one before is left out.
  drawShadings(shadings, x, width) {
    let free = -Infinity;
    return shadings.flatMap(({ label, start, stop, colour }) => {
      const [left, right] = [Math.max(x(start), 0), Math.min(x(stop), width)];
      if (right <= left) return [];
      const shading = path({ name: label, colour }, "shading", [`M${left} 0H${right}V${this.height}H${left}z`]);
      const [middle, reach] = [(left + right) / 2, (label.length * LETTER) / 2];
      if (middle - reach < free) return [shading];
      free = middle + reach;
      return [shading, svgElement("text", { x: middle, y: 13, "text-anchor": "middle" }, label)];
    });
  }
}
