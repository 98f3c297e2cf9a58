"""`check_lowest.py FOLDER [PYTEST ARGUMENTS]`: runs the tests on the lowest versions that pyproject.toml allows."""

import os
import re
import subprocess
import sys
import tomllib
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
USERS_EXTRAS = ("optuna", "dask", "tensorboard")
# An older torch is a CUDA build of several gigabytes, so it stays at its pinned version.
KEPT_PINNED = {"torch"}
LINTERS = {"import-linter", "mypy", "pandas-stubs", "ruff"}


def name_of(requirement: str) -> str:
    return re.split(r"[\[<>=]", requirement)[0].lower().replace("_", "-")


def requirements() -> list[str]:
    """What users install, at its lower bound, and the tools that test it, at their pinned versions."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    pinned = {name_of(line): line for line in (ROOT / "constraints.txt").read_text().split()}
    users = project["dependencies"] + [one for extra in USERS_EXTRAS for one in extras[extra]]
    lowest = [one.split(",<")[0].replace(">=", "==") for one in users if name_of(one) not in KEPT_PINNED]
    tools = set(map(name_of, extras["test"])) - LINTERS - {project["name"]}
    return lowest + [pinned[name] for name in sorted(tools | KEPT_PINNED)]


def main(folder: str, *tests: str) -> int:
    environment = Path(folder).resolve()
    python = environment / ("Scripts" if os.name == "nt" else "bin") / "python"
    if not environment.exists():
        venv.create(environment, with_pip=True)
    install = [python, "-m", "pip", "install", "--quiet", "--no-compile"]
    subprocess.run([*install, *requirements(), "--editable", ROOT], check=True)
    return subprocess.run([python, "-m", "pytest", "-q", *tests], cwd=ROOT).returncode


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
