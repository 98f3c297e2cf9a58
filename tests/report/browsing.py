"""What the browser tests do to a page, and read from it."""

import pandas as pd
import pytest

in_both_browsers = pytest.mark.parametrize("visit", ["chromium", "firefox"], indirect=True)


def settle(page):
    page.wait_for_selector("body[aria-busy=false]")


def click(page, selector):
    page.click(selector)
    settle(page)


def fits(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def cells(page, table):
    return page.locator(f"{table} tbody tr").evaluate_all(
        "rows => rows.map(row => [...row.cells].map(cell => cell.textContent))"
    )


class Chart:
    def __init__(self, page, selector):
        self.page, self.frame = page, page.locator(selector).first

    def rows(self, name):
        """What is drawn now of the candles, or in the style of that name."""
        script = """(frame, name) => Chart.in(frame).drawn.flatMap(({ layer, rows }) => {
            const place = layer.styles.findIndex((style) => style.name === name);
            return layer.kind === name || place >= 0 ? [rows.filter((row) => (row.style ?? place) === place)] : [];
        })[0]"""
        table = pd.DataFrame(self.frame.evaluate(script, name))
        times = table.columns.intersection(["time", "end"])
        return table.assign(**{column: pd.to_datetime(table[column], unit="us", utc=True) for column in times})

    def marks(self, name):
        """How many separate strokes the picture has in that style."""
        return "".join(
            self.frame.locator(f"path[data-name='{name}']").evaluate_all("all => all.map(one => one.getAttribute('d'))")
        ).count("M")

    def place_of(self, time):
        self.frame.scroll_into_view_if_needed()
        box = self.frame.locator(".plot").bounding_box()
        pixel = self.frame.evaluate("(frame, time) => Chart.in(frame).pixelOf(time)", pd.Timestamp(time).value / 1000)
        return box["x"] + pixel, box["y"] + 120

    def tooltip_at(self, time):
        self.page.mouse.move(*self.place_of(time))
        self.frame.locator(".tooltip").wait_for()
        settle(self.page)
        return self.frame.locator(".tooltip").inner_text().splitlines()

    def drag(self, start, stop):
        self.page.mouse.move(*self.place_of(start))
        self.page.mouse.down()
        self.page.mouse.move(*self.place_of(stop))
        self.page.mouse.up()
        settle(self.page)

    def press(self, name):
        self.frame.get_by_role("button", name=name, exact=True).click()
        settle(self.page)

    def go_to(self, time):
        self.frame.locator("input").fill(f"{pd.Timestamp(time):%Y-%m-%dT%H:%M}")
        self.press("Go")

    @property
    def caption(self):
        return self.frame.locator(".caption").inner_text()
