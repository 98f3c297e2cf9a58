"""The manual's samples run, its links lead somewhere, and its figures are today's."""

import re
import shlex
import shutil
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
TUTORIAL = ROOT / "docs/tutorial.md"


def blocks(page):
    found = re.findall(r"(<!-- not run: [^\n]*-->\n+)?```(\w*)\n(.*?)```", page.read_text(), re.DOTALL)
    return [(language, code) for excuse, language, code in found if not excuse]


def samples(page, language):
    return [code for its_language, code in blocks(page) if its_language == language]


def each_page(pages):
    return pytest.mark.parametrize("page", pages, ids=[page.name for page in pages])


@each_page([page for page in PAGES if samples(page, "python") and page != TUTORIAL])
def test_python_samples_run(page, tmp_path):
    assert command("init", tmp_path) == 0
    (tmp_path / "samples.py").write_text("\n".join(samples(page, "python")))

    finished = python("samples.py", cwd=tmp_path)

    assert finished.returncode == 0, finished.stderr


def test_the_tutorial_can_be_followed(tmp_path, monkeypatch, capsys):
    """A sample that begins with a file's name is saved under it. Every other is run."""
    monkeypatch.chdir(tmp_path)
    for language, code in blocks(TUTORIAL):
        if language == "text":
            assert code in capsys.readouterr().out
        elif code.startswith("# "):
            (tmp_path / code.split()[1]).write_text(code)
        elif language == "python":
            exec(code, {})
            assert "-394.60" in capsys.readouterr().out  # the worst trade, which the page goes through
        else:
            for line in code.splitlines():
                program, *arguments = shlex.split(line)
                if program == "cp":
                    shutil.copy(*arguments)
                else:
                    assert command(*arguments) == 0, line

    assert "identical" in capsys.readouterr().out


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


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def leads_somewhere(page, link):
    name, _, anchor = link.partition("#")
    target = page.parent / name if name else page
    return target.exists() and (not anchor or anchor in anchors(target))


@each_page(PAGES)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)]+)\)", page.read_text())
    assert [link for link in links if not leads_somewhere(page, link)] == []


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"{page.name})" not in PAGES[0].read_text()] == []


def test_the_architecture_names_real_files_and_functions():
    page = (ROOT / "docs/architecture.md").read_text()
    paths = re.findall(r"`((?:engine|adapters|strategies|tests)/[\w/.]*)`", page)
    assert [path for path in paths if not (ROOT / path).exists()] == []
    places = re.findall(r"`(\w+)` in\s+`([\w/]+\.py)`", page)
    assert places
    assert [(name, path) for name, path in places if not re.search(rf"\b{name}\b", (ROOT / path).read_text())] == []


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
