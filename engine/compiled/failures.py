"""Turns numba's failure to compile a strategy into one line: where, why, and what to do."""

import linecache
import re
from collections.abc import Mapping

from engine.compiled.api import ADVICE
from engine.compiled.code import Code
from engine.core.strategy import Strategy
from engine.errors import CompileError

_WAY_OUT = "Move that to on_start or into an indicator, or remove compiled = True."
_OWN_ATTRIBUTE = r"(?:Unknown attribute '|Cannot resolve setattr: \(Strategy_\w+\)\.)(\w+)'? (?:of type Strategy_|=)"
_CAUSES = {
    f"{ADVICE}(.*)": "{}",
    r"Untyped (?:global|FreeVar)? ?name '(\w+)'": "compiled code cannot use `{}`",
    r"Unknown attribute '(\w+)' of type Module\(<module '([\w.]+)'": "compiled code cannot use {1}.{0}",
    r"setitem\(UniTuple|'append' of type UniTuple": "a list of integers cannot change; use floats, or a numpy array",
    r"Unknown attribute '(\w+)' of type ([\w ]+)": "there is no `{}` on a compiled {}",
    r"unexpected keyword argument '(\w+)'": "the call takes no keyword `{}`",
    r"Cannot modify readonly array|setitem\(readonly": "history and indicators are read-only",
    r"Cannot unify (.*) and (.*) for '([^.']*)": "`{2}` is a {0} in one place and a {1} in another",
    r">>> ([^\n]*)": "numba has no {}",
    r"unsupported opcode \((\w+)\)": "numba does not support this statement ({})",
}


def explained(error: Exception, code: Code, refused: Mapping[str, str]) -> CompileError:
    """`refused` says why each attribute that has no compiled type has none."""
    where, function = getattr(error, "loc", None), getattr(error, "function", code.members["on_bar"])
    file, line = function.__code__.co_filename, function.__code__.co_firstlineno
    if where and where.filename == file:
        line = where.line
    elif found := re.search(rf'{re.escape(file.rpartition("/")[2])}"?,? ?(?:line |\()(\d+)', str(error)):
        line = int(found[1])
    source = linecache.getline(file, line).strip()
    place = f"{file}, line {line}" + (f" (`{source}`)" if source else "")
    return CompileError(f"{code.kind.__name__} cannot be compiled: {place}: {_cause(error, refused)}. {_WAY_OUT}")


def _cause(error: Exception, refused: Mapping[str, str]) -> str:
    text = re.sub(r"\x1b\[\d*m", "", str(error))
    if found := re.search(_OWN_ATTRIBUTE, text):
        usual = "needs Python" if hasattr(Strategy, found[1]) else "is not set in on_start"
        return refused.get(found[1], f"self.{found[1]} {usual}")
    for pattern, cause in _CAUSES.items():
        if found := re.search(pattern, text):
            return re.sub(r"_\w{16}_\d+|Literal\[\w+\]", "", cause.format(*found.groups()))[:200]
    return "numba does not support what this line does"
