"""The manual's samples run, its links lead somewhere, and its figures are today's."""

import re
import tomllib

import msgspec
import pytest

from engine.config import Config, config_from
from engine.core.settings import BrokerSettings
from engine.errors import UserError
from engine.plugins import make_strategy
from tests.commands.helpers import command, python
from tests.conftest import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def samples(page, language):
    found = re.findall(rf"(<!-- not run: [^\n]*-->\n+)?```{language}\n(.*?)```", page.read_text(), re.DOTALL)
    return [code for excuse, code in found if not excuse]


def each_page(pages):
    return pytest.mark.parametrize("page", pages, ids=[page.name for page in pages])


@each_page([page for page in PAGES if samples(page, "python")])
def test_python_samples_run(page, tmp_path):
    assert command("init", tmp_path) == 0
    (tmp_path / "samples.py").write_text("\n".join(samples(page, "python")))

    finished = python("samples.py", cwd=tmp_path)

    assert finished.returncode == 0, finished.stderr


def check_toml(sample):
    """Reads it as the commands do. The parameters of a shipped strategy must be its own, too."""
    config = config_from(tomllib.loads(sample), "the sample")
    shipped = {path.stem for path in (ROOT / "strategies").glob("*.py")}
    for entry in config.strategies:
        if entry.use in shipped:
            make_strategy(entry.use, entry.params, ROOT / "configs")
    if config.sweep and config.sweep.strategy in shipped:
        for name, values in config.sweep.params.items():
            tried = values if isinstance(values, list) else [values["low"], values["high"]]
            for value in tried:
                make_strategy(config.sweep.strategy, {name: value})


@each_page([page for page in PAGES if samples(page, "toml")])
def test_toml_samples_are_valid_configs(page):
    for sample in samples(page, "toml"):
        check_toml(sample)


@pytest.mark.parametrize(
    "sample",
    [
        "[data]\nday_first = true",
        "[data]\ntimeframe = 'hourly'",
        "[broker]\ncash = -1",
        "[train.ppo]\nfeature = []",
        "[[strategies]]\nuse = 'sma_cross'\nparams = { fast = 'five' }",
        "[sweep]\nstrategy = 'sma_cross'\nparams = { quick = [5] }",
    ],
)
def test_a_wrong_key_or_value_in_a_sample_is_caught(sample):
    with pytest.raises(UserError):
        check_toml(sample)


@each_page(PAGES)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def keys(info):
    for option in getattr(info, "types", [info]):
        for field in getattr(option, "fields", ()):
            yield field.encode_name
            yield from keys(field.type)
        if hasattr(option, "item_type"):
            yield from keys(option.item_type)


def test_every_config_key_is_documented():
    manual = " ".join(page.read_text() for page in PAGES)
    every_key = {key for kind in (Config, BrokerSettings) for key in keys(msgspec.inspect.type_info(kind))}
    assert {key for key in every_key if not re.search(rf"[`.\[]{key}[`\]]", manual)} == set()


def test_the_readme_shows_what_the_demo_prints(tmp_path, capsys):
    assert command("backtest", ROOT / "configs/sp500.toml", "--out", tmp_path, "--no-report") == 0
    assert samples(PAGES[0], "text")[0].strip() in capsys.readouterr().out
