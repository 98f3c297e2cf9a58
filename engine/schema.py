"""Turns plain values into typed settings, with errors that name the key."""

import re
from typing import Any, TypeVar

import msgspec

from engine.errors import UserError, did_you_mean

T = TypeVar("T")


def convert(values: object, kind: type[T], where: str = "") -> T:
    """`values` as a `kind`. `where` is the dotted key they came from; structs must forbid unknown fields."""
    try:
        return msgspec.convert(values, kind)
    except msgspec.ValidationError as error:
        problem, _, location = str(error).partition(" - at `$")
        steps = re.findall(r"\w+|\.\.\.", location)
        key = ".".join(filter(None, [where, *(step for step in steps if step != "...")]))
        if unknown := re.fullmatch(r"Object contains unknown field `(.*)`", problem, re.DOTALL):
            hint = did_you_mean(unknown[1], _keys_at(msgspec.inspect.type_info(kind), steps))
            raise UserError(f"unknown key {'.'.join(filter(None, [key, unknown[1]]))!r}; {hint}") from None
        problem = problem.replace("`", "").replace("Object missing required field", "missing key")
        if problem.startswith(("Expected", "Invalid")):
            problem = f"{problem[0].lower()}{problem[1:]}{_shown(values, steps)}"
        raise UserError(f"{key}: {problem}" if key else problem) from None


def as_builtin(value: Any) -> Any:
    """A numpy scalar as Python's own, which is all that msgspec takes."""
    return value.item() if getattr(value, "shape", None) == () else value


def _keys_at(info: Any, steps: list[str]) -> list[str]:
    if isinstance(info, msgspec.inspect.UnionType):
        return [key for option in info.types for key in _keys_at(option, steps)]
    if isinstance(info, msgspec.inspect.StructType):
        fields = {field.encode_name: field.type for field in info.fields}
        return _keys_at(fields.get(steps[0]), steps[1:]) if steps else list(fields)
    inner = getattr(info, "item_type", None) or getattr(info, "value_type", None)
    return _keys_at(inner, steps[1:]) if inner and steps else []


def _shown(value: Any, steps: list[str]) -> str:
    for step in steps:
        if step != "...":
            value = value[int(step)] if isinstance(value, list | tuple) else value.get(step, value)
    return f" (the value is {value!r:.80})"
