// One chart of charts.py: which dates are in view, and its panels, dates, legend and caption for them.

const FEWEST_BARS = 5; // in view
const MOVES = { in: [0, 1 / 3], out: [0, 3], earlier: [-0.7, 1], later: [0.7, 1], all: [0, Infinity] };
const LEGEND_SIGNS = { dots: "┄", band: "■", "triangle-up": "▲", "triangle-down": "▼", x: "×", circle: "○" };

class Chart {
  static all = new WeakMap(); // by frame

  static in(frame) {
    if (!Chart.all.has(frame)) Chart.all.set(frame, new Chart(frame));
    return Chart.all.get(frame);
  }

  constructor(frame) {
    this.frame = frame;
    this.plot = frame.querySelector(".plot");
    this.zoomed = null; // the times in view, or null for all of them
    this.marked = null; // the first and last bar of a trade to highlight
    this.hidden = new Set();
    for (const button of frame.querySelectorAll("[data-move]"))
      button.onclick = () => busy(this.move(...MOVES[button.dataset.move]));
    frame.querySelector("form").onsubmit = (event) => {
      event.preventDefault();
      busy(this.showBars(parseTime(event.target.elements.time.value)));
    };
    new ResizeObserver(() => this.width !== this.plot.clientWidth && this.draw()).observe(this.plot);
    followPointer(this);
  }

  get view() {
    return this.zoomed ?? this.figure.extent;
  }

  // Keeps the zoom. A view of the latest bars follows new ones.
  async load(blocks, number) {
    const figure = await unpackJson(blocks, number);
    const gained = this.zoomed?.[1] >= this.figure?.extent[1] ? figure.extent[1] - this.figure.extent[1] : 0;
    this.figure = figure;
    this.layers = figure.panels.flatMap((panel) => panel.layers);
    this.frame.querySelector("form").hidden = this.layers[0].kind !== "candles";
    this.frame.querySelector("input").type = figure.bar_length >= DAY ? "date" : "datetime-local";
    return this.zoom(...this.view.map((time) => time + gained));
  }

  zoom(from, to) {
    const [first, last] = this.figure.extent;
    const length = Math.max(to - from, FEWEST_BARS * this.figure.bar_length, SECOND);
    const start = (from + to - length) / 2;
    const end = Math.min(Math.max(start, first) + length, last);
    this.zoomed = length < last - first ? [end - length, end] : null;
    return this.draw();
  }

  // Shift by a share of the view, and widen by a factor around a time. A shift skips a night with no candles.
  async move(shift, factor, around = (this.view[0] + this.view[1]) / 2) {
    const length = this.view[1] - this.view[0];
    let [from, to] = this.view.map((time) => around + (time - around) * factor + shift * length);
    if (shift && this.layers[0].kind === "candles") {
      const times = await timesNear(this.layers[0].levels[0].table, from);
      const skip = shift > 0 ? times.find((time) => time >= from) - from : times.findLast((time) => time <= to) - to;
      if (Math.abs(skip) > length) [from, to] = [from + skip, to + skip];
    }
    return this.zoom(from, to);
  }

  // The bars from one time to another, and enough on either side to see what led there.
  async showBars(from, to = from) {
    const context = Math.round(Math.min(this.plot.clientWidth / 25, 40));
    // Counted in bars, since the market may have been shut just before or after.
    const [before, after] = await Promise.all(
      [from, to].map((time) => timesNear(this.layers[0].levels[0].table, time)),
    );
    const start = before.filter((time) => time < from).at(-context) ?? this.figure.extent[0];
    const stop = after.filter((time) => time > to)[context] ?? this.figure.extent[1];
    return this.zoom(Math.min(start, from - (to - from) / 10), Math.max(stop, to + (to - from) / 10));
  }

  draw() {
    return this.figure && this.plot.clientWidth && busy(this.render());
  }

  async render() {
    const { figure, view } = this;
    const [from, to] = view;
    const half = figure.bar_length / 2;
    const turn = (this.latest = {});
    this.width = this.plot.clientWidth;
    const inView = (panel) => Promise.all(panel.layers.map((layer) => layerInView(layer, from, to + half, this.width)));
    const drawn = await Promise.all(figure.panels.map(inView));
    if (turn !== this.latest) return; // a later zoom has overtaken this one

    const panels = figure.panels.map((panel, place) => new Panel(panel, drawn[place], this.hidden));
    const left = 10 + LETTER * Math.max(5, ...panels.flatMap((panel) => panel.ticks.map(([, label]) => label.length)));
    const width = this.width - left;
    const axis = new TimeAxis(view, width, figure.bar_length, panels[0].candles);
    const [x, dates] = [axis.x, axis.ticks()];
    const marked = this.marked
      ? [{ label: "", colour: "blue", start: this.marked[0] - half, stop: this.marked[1] + half }]
      : [];
    const dateLabel = ([time, label]) => {
      const reach = (label.length * LETTER) / 2;
      const place = Math.max(reach, Math.min(left + x(time), this.width - reach));
      return svgElement("text", { x: place, y: 16, "text-anchor": "middle" }, label);
    };
    this.plot.firstElementChild.replaceChildren(
      ...panels.flatMap((panel) => panel.draw({ x, half, left, width, dates }, marked)),
      svgElement("svg", { class: "dates", height: 24 }, ...dates.map(dateLabel)),
    );
    this.drawn = drawn.flat();
    this.pixelOf = (time) => left + x(time);
    this.timeAt = (pixel) => axis.timeAt(pixel - left);
    this.writeLegend(panels.flatMap((panel) => panel.styles).filter((style) => style.in_legend));
    const hasMore = this.drawn.some(({ layer, level }) => level.caption !== layer.levels[0].caption);
    const captions = [...this.drawn.map((one) => one.level.caption), hasMore && "Zoom in for more."];
    this.frame.querySelector(".caption").textContent = captions.filter(Boolean).join(" ");
  }

  writeLegend(styles) {
    const legend = this.frame.querySelector(".legend");
    const entries = styles.map((style) => {
      const key = legendKey(style);
      const sign = element(
        "span",
        { ariaHidden: "true", className: style.pale ? "pale" : "" },
        LEGEND_SIGNS[style.shape] ?? "━",
      );
      sign.style.color = `var(--${style.colour})`;
      const onclick = ({ currentTarget }) => {
        if (!this.hidden.delete(key)) this.hidden.add(key);
        currentTarget.ariaPressed = String(!this.hidden.has(key));
        this.draw();
      };
      return element("button", { ariaPressed: String(!this.hidden.has(key)), onclick }, sign, style.name);
    });
    // Left alone if it is the same, so that it keeps the keyboard's focus.
    const keys = styles.map(legendKey).join("\n");
    if (keys !== this.legendKeys) legend.replaceChildren(...entries);
    this.legendKeys = keys;
  }
}
