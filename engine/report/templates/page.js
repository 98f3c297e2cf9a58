"use strict";
const packed = JSON.parse(document.getElementById("figures").textContent);
const byTouch = matchMedia("(pointer: coarse)").matches;

function numbers(place) {
  const bytes = Uint8Array.from(atob(packed.arrays[place]), (letter) => letter.charCodeAt(0));
  return Array.from(new Float64Array(bytes.buffer));
}

// Times become text, because Plotly would shift numbers into the reader's time zone.
function unpack(key, value) {
  if (value?.$numbers !== undefined) return numbers(value.$numbers);
  if (value?.$times !== undefined) return numbers(value.$times).map((time) => new Date(time).toISOString().slice(0, -1));
  return value;
}

async function draw(chart) {
  const number = chart.dataset.figure ?? chart.closest(".candles").querySelector("select").value;
  const { data, layout = {} } = JSON.parse(JSON.stringify(packed.figures[number]), unpack);
  if (byTouch) layout.dragmode = false; // a swipe scrolls the page, until the zoom button is chosen
  const modeBarButtons = [["zoom2d", "pan2d", "resetScale2d", "toImage"]];
  await Plotly.newPlot(chart, data, layout, { responsive: true, displaylogo: false, showTips: false, modeBarButtons });
  chart.on("plotly_relayout", (change) => {
    if (Object.keys(change).some((key) => key.startsWith("xaxis."))) fitValues(chart);
  });
  chart.dataset.drawn = number;
}

// After a zoom in time, fit each panel to what is left in view.
function fitValues(chart) {
  const { type, range, autorange } = chart.layout.xaxis;
  if (type !== "date") return;
  const [from, to] = range.map((time) => time.replace(" ", "T"));
  const changes = {};
  for (const [name, axis] of Object.entries(chart.layout).filter(([name]) => name.startsWith("yaxis"))) {
    const values = chart.data
      .filter((trace) => trace.xaxis === "x" && trace.yaxis === name.replace("axis", "") && trace.visible !== "legendonly")
      .flatMap((trace) => [trace.y, trace.low, trace.high].flatMap((column) => (column ?? []).filter((_, row) => trace.x[row] >= from && trace.x[row] <= to)))
      .map((value) => (axis.type === "log" ? Math.log10(value) : value))
      .concat(axis.rangemode === "tozero" ? [0] : [])
      .sort((left, right) => left - right);
    const room = (values.at(-1) - values[0]) * 0.06;
    if (autorange || !(room > 0)) changes[`${name}.autorange`] = true;
    else changes[`${name}.range`] = [values[0] - room, values.at(-1) + room];
  }
  Plotly.relayout(chart, changes);
}

async function drawVisible() {
  document.body.dataset.state = "drawing";
  for (const chart of document.querySelectorAll(".chart")) {
    if (chart.offsetParent) await (chart.dataset.drawn ? Plotly.Plots.resize(chart) : draw(chart));
  }
  document.body.dataset.state = "ready";
}

function showTab(chosen) {
  for (const tab of document.querySelectorAll(".tabs button")) {
    tab.setAttribute("aria-pressed", tab === chosen);
    document.getElementById(tab.getAttribute("aria-controls")).hidden = tab !== chosen;
  }
  drawVisible();
}

function sortBy(heading) {
  const sign = heading.ariaSort === "descending" ? 1 : -1;
  for (const other of heading.parentNode.cells) other.ariaSort = null;
  heading.ariaSort = sign > 0 ? "ascending" : "descending";
  const text = (row) => row.cells[heading.cellIndex].textContent;
  const number = (row) => parseFloat(text(row).replaceAll(",", ""));
  const compare = heading.matches(".left") ? (a, b) => text(a).localeCompare(text(b)) : (a, b) => number(a) - number(b);
  const body = heading.closest("table").tBodies[0];
  body.append(...[...body.rows].sort((a, b) => sign * compare(a, b)));
}

for (const tab of document.querySelectorAll(".tabs button")) tab.onclick = () => showTab(tab);
for (const heading of document.querySelectorAll(".sortable th")) heading.onclick = () => sortBy(heading);
for (const menu of document.querySelectorAll(".candles select")) {
  menu.onchange = () => draw(menu.closest(".candles").querySelector(".chart"));
}
drawVisible();
