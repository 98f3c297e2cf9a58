"""The user's own features, network and reward: how a config names them, and how a model file does."""

import hashlib
import inspect
from collections.abc import Iterable
from pathlib import Path, PurePosixPath
from typing import Any

from engine.errors import UserError, did_you_mean
from engine.plugins import find_plugin, load_attribute, plugin_name, split_reference

_ARGUMENTS = {"features": "bars", "network": "shape", "reward": "step", "agent": "observation"}


def load_callable(reference: str, base: Path | None, built_in: dict[str, Any], what: str) -> Any:
    """One of `built_in` by name, or the "file.py:name" that `reference` points to."""
    if reference in built_in:
        return built_in[reference]
    if not is_own(reference):
        own = f"name your own with its file, as 'mine.py:{what}'"
        hint = f"{did_you_mean(reference, built_in)} ({own})" if built_in else own
        raise UserError(f"no {what} called {reference!r}; {hint}")
    found = load_attribute(reference, base)
    if not callable(found):
        raise UserError(f"the {what} {reference!r} must be a function or a class, not {found!r:.60}")
    try:
        inspect.signature(found).bind(None)
    except TypeError as error:
        raise UserError(f"the {what} {reference!r} must take one argument, `{_ARGUMENTS[what]}`: {error}") from None
    except ValueError:  # compiled code may have no signature
        pass
    return found


def is_own(reference: str) -> bool:
    return split_reference(reference)[1] is not None


def portable(reference: str, base: Path | None) -> str:
    """`reference` as a model file holds it: a plug-in's name, or a path inside the config's folder."""
    location, attribute = split_reference(reference)
    if attribute is None or not location.endswith(".py"):
        return reference
    file, folder = _file(reference, base), (base or Path()).resolve()
    inside = file.is_relative_to(folder) and file.parent not in (folder, folder / "strategies")
    return f"{file.relative_to(folder).as_posix() if inside else plugin_name(reference)}:{attribute}"


def reference_to(function: Any) -> str:
    """The "file.py:name" that loads `function` again."""
    name, module = getattr(function, "__qualname__", ""), inspect.getmodule(function)
    if module is None or module.__name__ == "__main__" or getattr(module, name, None) is not function:
        raise UserError(
            f"{name or function!r} cannot be found again by its name; define it in a file of its own, such as mine.py, "
            "and import it from there"
        )
    return f"{inspect.getfile(module)}:{name}"


def digests(references: Iterable[str], base: Path | None) -> dict[str, str]:
    """Of those that are the user's own, under the names that a model file gives them."""
    return {portable(reference, base): digest(reference, base) for reference in references if is_own(reference)}


def stays_inside(reference: str) -> bool:
    """Whether a model file may use `reference`. It must not point Python at any file it likes."""
    location = split_reference(reference)[0]
    path = PurePosixPath(location)
    return not (path.is_absolute() or ".." in path.parts or any(sign in location for sign in "\\:~\0"))


def digest(reference: str, base: Path | None) -> str:
    """Of the file that holds the code, whatever its line endings."""
    file = _file(reference, base)
    lines = (file / "__init__.py" if file.is_dir() else file).read_bytes().splitlines()
    return hashlib.sha256(b"\n".join(lines)).hexdigest()[:16]


def _file(reference: str, base: Path | None) -> Path:
    return find_plugin(split_reference(reference)[0], "strategies", base)
