"""Installs the wheel, then the git URL, into a clean environment, and uses each from an unrelated folder."""

import os
import subprocess
import sys
import tempfile
import venv
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
ENVIRONMENT = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}


def call(*command: object, cwd: Path, status: int = 0) -> str:
    finished = subprocess.run(list(map(str, command)), cwd=cwd, env=ENVIRONMENT, capture_output=True, text=True)
    output = finished.stdout + finished.stderr
    require(finished.returncode == status, f"{command} ended with status {finished.returncode}:\n{output}")
    return output


def require(condition: object, complaint: str) -> None:
    if not condition:
        sys.exit(f"wheel check: {complaint}")


def check_contents(wheel: Path) -> None:
    names = zipfile.ZipFile(wheel).namelist()
    top = {name.split("/")[0] for name in names if ".dist-info/" not in name}
    require(top == {"engine"}, f"the wheel owns {top}")
    require("engine/py.typed" in names, "py.typed is missing")
    require(any(name.endswith("licenses/LICENSE") for name in names), "the licence is missing")
    require(not any(name.endswith(".pyc") for name in names), "the wheel holds bytecode")


def use(scripts: Path, project: Path) -> None:
    project.mkdir()
    python, candlebus = scripts / "python", scripts / "candlebus"
    package = Path(call(python, "-c", "import engine; print(engine.__file__)", cwd=project).strip()).parent
    require(ROOT not in package.parents, "the checkout was imported, not the installed package")
    installed = set(package.rglob("*"))

    call(python, "-m", "engine.init", cwd=project)
    table = call(python, "-m", "engine.backtest", "configs/sp500.toml", cwd=project)
    require("buy_and_hold" in table and "ppo" in table, f"no comparison table in:\n{table}")
    replay = ("configs/sp500.toml", "--replay", "configs/data/sp500.csv", "--out", "paper", "--no-report")
    call(python, "-m", "engine.paper", *replay, cwd=project)
    require("identical" in call(candlebus, "paper", "--verify", "--out", "paper", cwd=project), "--verify differs")
    call(candlebus, "backtest", "configs/mine.toml", "--no-report", cwd=project)
    (project / "strategies/__init__.py").touch()
    call(python, "-m", "engine.backtest", "configs/mine.toml", "--no-report", cwd=project)
    missing = call(candlebus, "sweep", "configs/mine.toml", "--set", "sweep.method=optuna", cwd=project, status=2)
    require("[optuna]" in missing, f"the missing extra is not named in:\n{missing}")

    require(set(package.rglob("*")) == installed, "a run wrote into the package's folder")


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        ENVIRONMENT["NUMBA_CACHE_DIR"] = str(scratch / "cache")
        call(sys.executable, "-m", "build", "--outdir", scratch, ROOT, cwd=scratch)
        (wheel,) = scratch.glob("*.whl")
        check_contents(wheel)

        venv.create(scratch / "env", with_pip=True)
        scripts = scratch / "env" / ("Scripts" if os.name == "nt" else "bin")
        install = (scripts / "python", "-m", "pip", "install", "--constraint", ROOT / "constraints.txt")
        call(*install, wheel, cwd=scratch)
        use(scripts, scratch / "from-wheel")
        if (ROOT / ".git").exists():
            call(*install, "--no-deps", "--force-reinstall", f"git+{ROOT.as_uri()}", cwd=scratch)
            use(scripts, scratch / "from-git")
    print("wheel check: passed")


if __name__ == "__main__":
    main()
