// One strategy's tab: joins its trade list to its candles, and tells the story of the chosen trade.

const STORY_ENDS = 100; // orders and fills listed from each end of a long trade

async function setUpStrategy(tab, blocks) {
  const explorer = tab.querySelector(".candles");
  if (!explorer) return;
  const chart = Chart.in(explorer.querySelector(".chart"));
  const menu = explorer.querySelector("select");
  const story = explorer.querySelector(".story");
  const forget = () => {
    story.hidden = true;
    chart.marked = null;
  };
  menu.onchange = () => {
    forget();
    busy(chart.load(blocks, menu.value));
  };

  const listing = tab.querySelector(".trades");
  if (!listing) return;
  const list = new TradeList(listing, async (trade, text) => {
    const option = [...menu.options].find((one) => one.textContent === trade.symbol);
    forget();
    if (option && !option.selected) await chart.load(blocks, (menu.value = option.value));
    await tellStory(story, option && chart, trade, text);
    explorer.scrollIntoView();
    story.focus({ preventScroll: true });
    const views = { whole: [trade.entry_time, trade.exit_time], entry: [trade.entry_time], exit: [trade.exit_time] };
    for (const button of story.querySelectorAll("[data-show]")) {
      button.hidden = !option;
      button.onclick = () => busy(chart.showBars(...views[button.dataset.show]));
    }
    if (!option) return;
    chart.marked = views.whole;
    await chart.showBars(...views.whole);
  });
  for (const button of story.querySelectorAll("[data-step]"))
    button.onclick = () => list.pickNeighbour(Number(button.dataset.step));
  await list.load(blocks);

  // A click on the holdings lists the trades that were open then.
  for (const holdings of tab.querySelectorAll(".holdings .chart")) {
    Chart.in(holdings).onpick = (time) => {
      list.date.value = timeText(time, DAY);
      list.filter();
    };
  }
}

// `chart` is missing if the page has no candles of the trade's symbol.
async function tellStory(story, chart, trade, text) {
  const ending = trade.exit_reason === "open" ? "still open" : `closed by ${trade.exit_reason}`;
  story
    .querySelector("p")
    .replaceChildren(
      element("b", {}, `Trade ${trade.number}: ${trade.side} ${text("qty")} ${trade.symbol}, `),
      element("b", { className: trade.pnl < 0 ? "down" : "up" }, `${text("pnl")} (${text("return")})`),
      `, ${ending}. From ${text("entry_price")} on ${text("entry_time")} to ${text("exit_price")} on ${text("exit_time")}, `,
      `with ${text("fees")} in fees${trade.carry ? ` and ${text("carry")} from funding and dividends` : ""}.`,
      chart ? "" : " This page has no candles of that symbol.",
    );
  const events = [];
  for (const layer of chart?.layers.filter((one) => one.kind === "events" && one.complete) ?? []) {
    for (const row of await rowsBetween(layer.levels[0].table, trade.entry_time, trade.exit_time + 1))
      events.push({ layer, row });
  }
  // A fill comes after its own order, and before the stop that it created.
  events.sort((left, right) => left.row.time - right.row.time || left.row.order_id - right.row.order_id);
  const item = ({ layer, row }) =>
    element("li", {}, element("time", {}, barsText(row, chart.figure.bar_length)), describe(layer, row));
  const skipped = events.length - 2 * STORY_ENDS;
  const gap = element("li", {}, element("time", {}, "…"), `${valueText(skipped, ".0f")} more; zoom in to see them`);
  const items =
    skipped > 0
      ? [...events.slice(0, STORY_ENDS).map(item), gap, ...events.slice(-STORY_ENDS).map(item)]
      : events.map(item);
  story.querySelector("ol").replaceChildren(...items);
  story.hidden = false;
}
