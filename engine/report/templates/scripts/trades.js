// The list of every trade, a page at a time, which can be searched and sorted.

const PAGE_ROWS = 12;

class TradeList {
  // `choose(trade)` is called with a trade's columns when the reader picks it.
  constructor(section, choose) {
    Object.assign(this, { section, choose, page: 0, chosen: null });
    this.search = section.querySelector("[name=search]");
    this.date = section.querySelector("[name=date]");
  }

  async load(blocks) {
    const { table, shown, bar_length: barLength } = await unpackJson(blocks, this.section.dataset.trades);
    Object.assign(this, { shown, barLength, formats: table.formats, columns: await allColumns(table) });
    this.sorted = [...this.columns.number.keys()];
    onSort(this.section.querySelector("table"), (column, sign) => {
      const values = this.columns[shown[column]];
      this.sorted.sort((left, right) => inOrder(values[left], values[right], sign) || left - right);
      this.filter();
    });
    this.search.oninput = this.date.oninput = () => this.filter();
    for (const button of this.section.querySelectorAll("[data-pages]")) {
      button.onclick = () => this.turnTo(this.page + Number(button.dataset.pages));
    }
    this.filter();
  }

  // Each word must be a trade's number or be in one of its texts, and the trade must have been open on the date.
  filter() {
    const { columns } = this;
    const texts = this.shown.map((name) => columns[name]).filter((values) => typeof values[0] === "string");
    this.listed = this.sorted;
    for (const word of this.search.value.toLowerCase().split(/\s+/).filter(Boolean)) {
      const matching = new Set(
        texts.flatMap((values) => [...new Set(values)]).filter((text) => text.toLowerCase().includes(word)),
      );
      const number = Number(word.replaceAll(",", ""));
      this.listed = this.listed.filter(
        (row) => columns.number[row] === number || texts.some((values) => matching.has(values[row])),
      );
    }
    if (this.date.value) {
      const day = parseTime(this.date.value);
      this.listed = this.listed.filter((row) => columns.entry_time[row] < day + DAY && columns.exit_time[row] >= day);
    }
    this.turnTo(0);
  }

  turnTo(page) {
    const count = this.listed.length;
    this.page = Math.max(0, Math.min(page, Math.ceil(count / PAGE_ROWS) - 1));
    const first = this.page * PAGE_ROWS;
    const rows = this.listed.slice(first, first + PAGE_ROWS);
    this.section.querySelector("tbody").replaceChildren(...rows.map((row) => this.tableRow(row)));
    const [from, to, all] = [first + 1, first + rows.length, count].map((number) => valueText(number, ".0f"));
    this.section.querySelector("output").textContent = count ? `${from} to ${to} of ${all}` : "No trade matches";
  }

  tableRow(row) {
    const cells = this.shown.map((name) => {
      const [value, spec] = [this.columns[name][row], this.formats[name]];
      const text = valueText(value, spec, this.barLength);
      const colour = spec?.startsWith("+") && value ? (value > 0 ? "up" : "down") : "";
      const content = name === "number" ? element("button", { ariaLabel: `Show trade ${text}` }, text) : text;
      return element("td", { className: !spec || spec === "time" ? "left" : colour }, content);
    });
    return element("tr", { onclick: () => this.pick(row), ariaCurrent: row === this.chosen ? "true" : null }, ...cells);
  }

  // The trade so many places on in the list, as it is sorted and filtered now.
  pickNeighbour(places) {
    const place = this.listed.indexOf(this.chosen) + places;
    if (place >= 0 && place < this.listed.length) this.pick(this.listed[place]);
  }

  pick(row) {
    this.chosen = row;
    this.turnTo(Math.floor(this.listed.indexOf(row) / PAGE_ROWS));
    const trade = Object.fromEntries(Object.entries(this.columns).map(([name, values]) => [name, values[row]]));
    busy(this.choose(trade, (name) => valueText(trade[name], this.formats[name], this.barLength)));
  }
}
