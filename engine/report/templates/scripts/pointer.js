// The mouse and the finger on a chart: point for a tooltip, drag to zoom, double-click for all, and the wheel.

const SHORTEST_DRAG = 8; // pixels; anything less is a click

function followPointer(chart) {
  const { plot } = chart;
  const cursor = plot.querySelector(".cursor");
  const tooltip = plot.querySelector(".tooltip");
  const pixelOf = (event) => event.clientX - plot.getBoundingClientRect().left;
  let pressed = null; // the pixel at which a drag began
  let pointed = null; // the row under the pointer

  const showCursor = (from, to) => {
    Object.assign(cursor.style, { left: `${Math.min(from, to)}px`, width: `${Math.abs(to - from)}px` });
    cursor.hidden = false;
  };
  const clear = () => {
    pointed = null;
    cursor.hidden = tooltip.hidden = true;
  };
  const point = async (pixel) => {
    const half = chart.figure.bar_length / 2;
    const time = Math.max(chart.timeAt(pixel), chart.view[0]);
    const { rows } = chart.drawn[0];
    const row = rows.findLast((one) => one.time - half <= time) ?? rows[0];
    if (!row || row === pointed) return;
    pointed = row;
    const [heading, ...lines] = await tooltipLines(chart, row);
    if (row !== pointed) return;
    tooltip.replaceChildren(element("b", {}, heading), ...lines.map((line) => element("div", {}, line)));
    tooltip.classList.toggle("right", pixel < plot.clientWidth * 0.55); // on the side away from the pointer
    tooltip.hidden = false;
    const middle = chart.pixelOf(Math.max(row.end ? (row.time + row.end) / 2 - half : row.time, chart.view[0]));
    showCursor(middle, middle);
  };

  plot.onpointerdown = (event) => {
    if (event.button || !chart.drawn) return;
    pressed = pixelOf(event);
    plot.setPointerCapture(event.pointerId);
    busy(point(pressed));
  };
  plot.onpointermove = (event) => {
    if (pressed === null) return chart.drawn && busy(point(pixelOf(event)));
    if (Math.abs(pixelOf(event) - pressed) < SHORTEST_DRAG) return;
    clear();
    showCursor(pressed, pixelOf(event));
  };
  plot.onpointerup = (event) => {
    if (pressed === null) return;
    const [from, to] = [pressed, pixelOf(event)].sort((left, right) => left - right);
    pressed = null;
    if (to - from < SHORTEST_DRAG) return pointed && chart.onpick?.(pointed.time);
    clear();
    chart.zoom(chart.timeAt(from), chart.timeAt(to));
  };
  plot.onpointercancel = () => {
    pressed = null;
    clear();
  };
  // A finger leaves as soon as it is lifted, and its tooltip must stay to be read.
  plot.onpointerleave = (event) => event.pointerType !== "touch" && clear();
  chart.frame.querySelector(".zoom").addEventListener("click", clear);
  plot.ondblclick = () => {
    clear();
    chart.move(...MOVES.all);
  };
  // A pinch on a touchpad comes as the wheel with Ctrl. The plain wheel is left to scroll the page.
  plot.onwheel = (event) => {
    const isSideways = Math.abs(event.deltaX) > Math.abs(event.deltaY);
    if (!chart.drawn || !(event.ctrlKey || isSideways)) return;
    event.preventDefault();
    clear();
    if (isSideways) chart.move(event.deltaX / plot.clientWidth, 1);
    else chart.move(0, Math.exp(Math.max(-0.4, Math.min(0.4, event.deltaY / 100))), chart.timeAt(pixelOf(event)));
  };
}
