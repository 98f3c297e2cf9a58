// Sorting by a column's heading. The heading holds a button, so the keyboard reaches it.

// Calls `sort(column, sign)` on each press: largest first, and then smallest first.
function onSort(table, sort) {
  for (const heading of table.tHead.rows[0].cells) {
    heading.onclick = () => {
      const sign = heading.ariaSort === "descending" ? 1 : -1;
      for (const other of heading.parentNode.cells) other.ariaSort = null;
      heading.ariaSort = sign > 0 ? "ascending" : "descending";
      sort(heading.cellIndex, sign);
    };
  }
}

// Compares two numbers or two texts. A missing number goes last either way.
function inOrder(left, right, sign) {
  return Number.isNaN(left) - Number.isNaN(right) || sign * ((left > right) - (left < right));
}

// For a table whose rows are all in the page. A column is sorted as numbers if all that it holds are numbers.
function makeSortable(table) {
  const body = table.tBodies[0];
  onSort(table, (column, sign) => {
    const rows = [...body.rows];
    const texts = rows.map((row) => row.cells[column].textContent);
    const numbers = texts.map((text) => Number(text.replace(/[,%]/g, "") || NaN));
    const keys = numbers.every((number, row) => !Number.isNaN(number) || ["", "n/a"].includes(texts[row]))
      ? numbers
      : texts;
    body.append(
      ...[...rows.keys()].sort((left, right) => inOrder(keys[left], keys[right], sign)).map((row) => rows[row]),
    );
  });
}
