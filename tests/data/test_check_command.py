import subprocess
import sys

import pytest

from engine.data.__main__ import main
from engine.errors import UserError
from tests.data.samples import make_bars


def test_it_shows_the_reading_the_gaps_and_the_suspects(tmp_path, capsys):
    bars = make_bars(100, "h")
    bars[60:] /= 4
    bars.drop(bars.index[10:13]).assign(symbol="X\x1b[2J").to_csv(tmp_path / "x.csv", sep=";", decimal=",")
    assert main(["check", str(tmp_path / "x.csv")]) == 0
    shown = " ".join(capsys.readouterr().out.split())
    assert "separated by semicolons" in shown
    assert "decimal mark ','" in shown
    assert "bars 97 range 2024-01-02 to 2024-01-06 03:00 UTC timeframe 1h" in shown
    assert "3 bars between 2024-01-02 09:00 and 2024-01-02 13:00" in shown
    assert "2024-01-04 12:00: the close moves -75%" in shown
    assert "\x1b" not in shown


def test_it_lists_every_bad_row_and_fails(tmp_path, capsys):
    path = tmp_path / "x.csv"
    path.write_text("date,close\n2024-01-02,1\n2024-01-03,0\n2024-01-04,oops\n")
    with pytest.raises(UserError, match="2 bad rows"):
        main(["check", str(path)])
    shown = capsys.readouterr().out
    assert "line 3" in shown
    assert "line 4" in shown
    assert main(["check", str(path), "--set", "data.on_bad_rows=drop"]) == 0


def test_an_ambiguous_file_is_one_line_and_set_settles_it(tmp_path):
    (tmp_path / "x.csv").write_text("date,close\n01/02/2024,1\n")
    command = [sys.executable, "-m", "engine.data", "check", str(tmp_path / "x.csv")]
    refused = subprocess.run(command, capture_output=True, text=True)
    assert (refused.returncode, refused.stderr.count("\n")) == (2, 1)
    assert "2024-02-01" in subprocess.check_output([*command, "--set", "dayfirst=true"], text=True)
