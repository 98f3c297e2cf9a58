// What was true at the time under the pointer: the prices, each line's value, and every order and fill of that candle.

const TOOLTIP_EVENTS = 8; // of each kind

// `row` is from the chart's first layer. The other layers are read at their finest level, whichever is drawn.
async function tooltipLines({ layers, figure: { bar_length: barLength } }, row) {
  const [from, to] = [row.time, Math.max(row.end ?? 0, row.time + 1)];
  const when = (time) => timeText(time, barLength);
  const lines = [barsText(row, barLength), describe(layers[0], row)];
  const isMerged = lines[0] !== when(from);
  for (const layer of layers.slice(1)) {
    const rows = await rowsBetween(layer.levels[0].table, from, to, layer.kind === "line");
    if (layer.kind === "line") {
      // A thinned line, or one that has ended, has no value at this very time.
      const last = rows.findLast((one) => one.time < to);
      const isEarlier = last?.time < from && !(layer.complete && layer.styles[0].shape === "steps");
      const text = last && describe(layer, last);
      if (text) lines.push(isEarlier ? `${text} (${when(last.time)})` : text);
    } else if (layer.complete) {
      lines.push(
        ...rows.slice(0, TOOLTIP_EVENTS).map((one) => (isMerged ? `${when(one.time)} ` : "") + describe(layer, one)),
      );
      if (rows.length > TOOLTIP_EVENTS) lines.push(`and ${valueText(rows.length - TOOLTIP_EVENTS, ".0f")} more`);
    }
  }
  return lines;
}
