"""Finds and imports plug-ins: strategies, adapters, and the functions and networks that a config names."""

import hashlib
import importlib
import sys
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from pathlib import Path
from types import ModuleType
from typing import Any

from engine.core.parameters import construct, is_path, parameter_types
from engine.core.strategy import Strategy
from engine.errors import UserError, did_you_mean

PRIVATE_PREFIX = "_candlebus_"  # of the packages that plug-ins are imported under
_PACKAGE = Path(__file__).resolve().parent
# The wheel carries strategies/, adapters/ and configs/ inside the package; a checkout has them beside it.
SHIPPED = _PACKAGE / "shipped" if (_PACKAGE / "shipped").is_dir() else _PACKAGE.parent


def find_plugin(name: str, folder: str, base: Path | None = None) -> Path:
    """The file or package for `name`: a path ending in .py, or a name to look up in `folder`.

    `base` is the config's directory. Names are sought beside it, then under the working directory, then in the
    project that holds the config's folder, then among the shipped plug-ins.
    """
    if name.endswith(".py"):
        path = (base or Path()) / Path(name).expanduser()
        if not path.is_file():
            raise UserError(f"{path}: no such file")
        return path.resolve()
    own = [base / folder, Path(folder), base.resolve().parent / folder] if base else [Path(folder)]
    folders = [*own, SHIPPED / folder]
    # A strategy may lie right beside its config. A stray files.py there must not replace an adapter.
    for directory in [base, *folders] if base and folder == "strategies" else folders:
        if (directory / f"{name}.py").is_file():
            return (directory / f"{name}.py").resolve()
        if (directory / name / "__init__.py").is_file():
            return (directory / name).resolve()
    known = sorted({path.stem for directory in folders for path in directory.glob("[!_]*.py")})
    raise UserError(f"no {name!r} among the {folder}; known: {', '.join(known)}")


def import_plugin(path: Path) -> ModuleType:
    """Import one file under a private package, so its relative imports work and `sys.path` is left alone."""
    package = PRIVATE_PREFIX + hashlib.sha256(bytes(path.parent)).hexdigest()[:12]
    if package not in sys.modules:
        spec = ModuleSpec(package, None, is_package=True)
        spec.submodule_search_locations = [str(path.parent)]
        sys.modules[package] = module_from_spec(spec)
    if "." in path.stem:
        raise UserError(f"{path}: Python cannot import a file with a dot in its name; rename it")
    if f"{package}.{path.stem}" not in sys.modules:
        importlib.invalidate_caches()  # the file may be newer than the import system's listing of its folder
    return importlib.import_module(f"{package}.{path.stem}")


def split_reference(reference: str) -> tuple[str, str | None]:
    """Split "file:Name" into its parts, leaving a Windows drive letter alone."""
    location, colon, attribute = reference.rpartition(":")
    return (location, attribute) if colon and attribute.isidentifier() else (reference, None)


def plugin_name(reference: str) -> str:
    """The name a plug-in goes by unless it is given one: its file's stem."""
    return Path(split_reference(reference)[0]).name.removesuffix(".py")


def load_attribute(reference: str, base: Path | None = None) -> Any:
    """The function or class that "path.py:name" or "plugin:name" refers to."""
    location, attribute = split_reference(reference)
    if attribute is None:
        raise UserError(f"{reference!r} must name a file and what to take from it, such as 'mine.py:features'")
    module = import_plugin(find_plugin(location, "strategies", base))
    if not hasattr(module, attribute):
        public = [name for name in vars(module) if not name.startswith("_")]
        raise UserError(f"{location} has no {attribute!r}; {did_you_mean(attribute, public)}")
    return getattr(module, attribute)


def load_adapter(name: str, base: Path | None = None) -> ModuleType:
    return import_plugin(find_plugin(name, "adapters", base))


def load_strategy(use: str | Path, /, **params: Any) -> Strategy:
    """`use` is a name such as "sma_cross", "name:Class" or "path.py[:Class]"."""
    return make_strategy(str(use), params)


def make_strategy(use: str, params: dict[str, Any], base: Path | None = None) -> Strategy:
    """Parameters annotated as `Path` are relative to `base`, the config's directory."""
    kind: Any = strategy_class(use, base)
    paths = {name for name, hint in parameter_types(kind).items() if is_path(hint)}
    placed = {
        name: base / Path(value).expanduser() if base and name in paths and isinstance(value, str) else value
        for name, value in params.items()
    }
    strategy: Strategy = construct(kind, placed)
    strategy._base = base
    return strategy


def strategy_class(use: str, base: Path | None = None) -> type[Strategy]:
    location, name = split_reference(use)
    path = find_plugin(location, "strategies", base)
    module = import_plugin(path)
    classes = {
        key: value for key, value in vars(module).items() if isinstance(value, type) and issubclass(value, Strategy)
    }
    own = {key: kind for key, kind in classes.items() if kind.__module__.startswith(module.__name__)}
    if name:
        if name not in classes:
            raise UserError(f"{path} has no strategy {name!r}; {did_you_mean(name, own)}")
        return classes[name]
    if not own:
        raise UserError(f"{path} defines no subclass of Strategy")
    if len(set(own.values())) > 1:
        # A base class that trades nothing itself is not a choice.
        own = {key: kind for key, kind in own.items() if _trades(kind)} or own
    if len(set(own.values())) > 1:
        raise UserError(
            f"{path} defines several strategies ({', '.join(own)}); choose one, as in '{location}:{min(own)}'"
        )
    return next(iter(own.values()))


def _trades(kind: type[Strategy]) -> bool:
    method = getattr(kind, "targets", kind.on_bar)
    return not method.__module__.startswith("engine.core.")
