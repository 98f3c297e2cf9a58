import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from engine.data.frames import as_frames
from engine.errors import UserError
from tests.data.samples import HEADER, assert_same, make_bars, notes, read, render

GOOD = [f"2024-01-0{day},10,11,9,10.5,100" for day in (2, 4, 5)]
BAD_ROWS = {
    "2024-01-03,10,9,11,10,1": "high 9.0 is below the low 11.0",
    "2024-01-03,10,9.98,9,9.5,1": "over 0.1% below the open",
    "2024-01-03,10,11,9.52,9.5,1": "over 0.1% above the close",
    "2024-01-03,0,11,0,10,1": "open is 0",
    "2024-01-03,10,11,-9,10,1": "low is -9",
    "2024-01-03,10,11,9,about 10,1": "'about 10', which is not a number",
    "2024-01-03,10,inf,9,10,1": "'inf'",
    "2024-01-03,10,11,9,#REF!,1": "#REF!",
    "2024-01-03,,11,9,10,1": "open is missing",
    "2024-01-03,10,11,9,10,-1": "volume is -1",
    "2024-01-03,10,11,9,10,lots": "'lots'",
    "2024-02-30,10,11,9,10,1": "not a date",
    "9999-01-01,10,11,9,10,1": "not a date",
    "soon,10,11,9,10,1": "not a date",
    ",10,11,9,10,1": "not a date",
    "2024-01-03,10,11,9,10": "5 cells",
    "2024-01-03,10,11,9,10,1,000": "7 cells",
}
quick = settings(max_examples=150, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))


@pytest.mark.parametrize("row", BAD_ROWS)
@pytest.mark.parametrize("position", [0, 1, 3])
def test_a_bad_row_is_named_or_dropped(tmp_path, row, position):
    text = "\n".join(["A title", "", HEADER, *GOOD[:position], row, *GOOD[position:]])
    with pytest.raises(UserError, match=rf"bars.csv, line {4 + position}\b.*{BAD_ROWS[row]}.*on_bad_rows"):
        read(tmp_path, text)
    bars = read(tmp_path, text, on_bad_rows="drop")
    assert bars.index.day.tolist() == [2, 4, 5]
    assert "Dropped 1 bad row" in notes(bars)


def test_lines_are_counted_through_blank_rows_and_quoted_line_breaks(tmp_path):
    text = f'{HEADER},Note\r\n\r\n{GOOD[0]},"two\r\nlines"\r\n \r\n2024-01-03,0,1,1,1,1,\r\n'
    with pytest.raises(UserError, match="line 6 "):
        read(tmp_path, text)


def test_an_open_quote_cannot_swallow_bars(tmp_path):
    with pytest.raises(UserError, match="line 3: a quote"):
        read(tmp_path, f'{HEADER},Note\n{GOOD[0]},a\n{GOOD[1]},"b\n{GOOD[2]},c\n')


def test_unquoted_decimal_commas_are_refused(tmp_path):
    with pytest.raises(UserError, match=r"line 2.*cells"):
        read(tmp_path, render(make_bars()).replace(".", ","))


def test_empty_rows_and_exact_duplicates_are_counted_and_gaps_stay(tmp_path):
    bars = read(tmp_path, "\n".join([HEADER, GOOD[0], "2024-01-03,null,null,null,null,null", *GOOD, GOOD[1]]))
    assert bars.index.day.tolist() == [2, 4, 5]
    assert "1 empty row." in notes(bars)
    assert "2 exact duplicates" in notes(bars)


def test_conflicting_duplicates_name_both_lines_and_neither_is_kept(tmp_path):
    text = "\n".join([HEADER, *GOOD, GOOD[1].replace("10.5", "10.6")])
    with pytest.raises(UserError, match=r"line 5: a duplicate.*2024-01-04.*line 3"):
        read(tmp_path, text)
    bars = read(tmp_path, text, on_bad_rows="drop")
    assert bars.index.day.tolist() == [2, 5]
    assert "2 bad rows" in notes(bars)


def test_a_near_miss_is_widened(tmp_path):
    bars = read(tmp_path, f"{HEADER}\n2024-01-02,100,99.9,98,99,1\n2024-01-03,101,102,100.1,100,1\n")
    assert bars[["high", "low"]].to_numpy().tolist() == [[100, 98], [102, 100]]
    assert "2 bars" in notes(bars)


def test_a_split_is_not_a_crash(tmp_path):
    text = f"{HEADER},Adj Close\n2024-01-02,400,440,360,420,10,105\n2024-01-03,105,110,100,106,40,106\n"
    assert read(tmp_path, text).to_numpy().tolist() == [[100, 110, 90, 105, 10], [105, 110, 100, 106, 40]]
    assert read(tmp_path, text, adjust=False)["close"].tolist() == [420, 106]
    with pytest.raises(UserError, match=r"line 2.*adjusted close is missing"):
        read(tmp_path, text.replace(",10,105", ",10,"))


def test_options_are_checked(tmp_path):
    with pytest.raises(UserError, match="did you mean 'dayfirst'"):
        read(tmp_path, "", day_first=True)
    with pytest.raises(UserError, match="on_bad_rows"):
        read(tmp_path, "", on_bad_rows="skip")
    with pytest.raises(UserError, match="not resampled"):
        read(tmp_path, make_bars(freq="h").to_csv(), timeframe="1d")


@quick
@given(st.lists(st.floats(1e-300, 1e300), min_size=1, max_size=20))
def test_every_float_survives_a_round_trip(tmp_path, prices):
    bars = make_bars(len(prices), "min")
    bars[:] = np.array(prices)[:, None]
    assert_same(read(tmp_path, bars.to_csv()), bars)


@quick
@given(
    st.lists(st.tuples(st.integers(0, 330), st.integers(0, 9), st.text(',;"\n\r -.:e019xé\0', max_size=3)), max_size=5)
)
def test_a_damaged_file_gives_valid_bars_or_a_one_line_error(tmp_path, edits):
    text = render(make_bars(6))
    for at, cut, added in edits:
        text = text[:at] + added + text[at + cut :]
    try:
        bars = read(tmp_path, text)
    except UserError as error:
        assert "bars.csv" in str(error)
        assert "\n" not in str(error)
    else:
        assert next(iter(as_frames(bars).values())) is bars
