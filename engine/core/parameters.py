"""A strategy's parameters: its annotated class attributes."""

import copy
import inspect
import sys
from functools import cache
from pathlib import Path
from typing import Annotated, Any, ClassVar, get_args, get_origin

import msgspec
import numpy as np

from engine.errors import UserError, did_you_mean

Count = Annotated[int, msgspec.Meta(ge=1)]  # for a parameter such as a window's length
_OWN_DEFAULTS = "__own_defaults__"
_signature = cache(inspect.signature)  # a sweep constructs one class many times


class MissingParameterError(UserError, AttributeError):
    pass


class Required:
    """Stands in for the default that an annotated attribute lacks, so that reading it names the cause."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __get__(self, instance: object, owner: type) -> Any:
        raise _missing(owner, self.name)


@cache
def parameter_types(kind: type) -> dict[str, Any]:
    types = {}
    for base in reversed(kind.__mro__):
        for name, hint in inspect.get_annotations(base).items():
            resolved = _resolve(hint, base)
            if not name.startswith("_") and ClassVar not in (resolved, get_origin(resolved)):
                types[name] = resolved
    return types


def checked_parameters(kind: type, given: dict[str, Any]) -> dict[str, Any]:
    """The attributes for a new instance: `given` in the annotated types, and its own copy of each mutable default."""
    types = parameter_types(kind)
    defaults = {name: class_attribute(kind, name) for name in types}
    own = {name: _copied(value) for name, value in defaults.items() if isinstance(value, list | dict | set)}
    if own.keys() - given.keys():
        own[_OWN_DEFAULTS] = frozenset(own.keys() - given.keys())
    return own | _converted(kind, given, types)


def class_attribute(kind: type, name: str) -> Any:
    """As it was written, or None. `inspect.getattr_static` gives the same, but slows a sweep's short trials."""
    return next((vars(base)[name] for base in kind.__mro__ if name in vars(base)), None)


def given_parameters(instance: object) -> set[str]:
    """The parameters whose values may be the caller's objects, unlike the instance's copies of defaults."""
    kind: type = type(instance)
    return set(parameter_types(kind)).difference(vars(instance).get(_OWN_DEFAULTS, ()))


def _copied(value: Any) -> Any:
    """With its lists, dicts and sets new at every depth."""
    if not isinstance(value, list | dict | set):
        return value
    own: Any = copy.copy(value)
    if not isinstance(own, set):
        for key in list(own) if isinstance(own, dict) else range(len(own)):
            own[key] = _copied(own[key])
    return own


def construct(kind: type, given: dict[str, Any]) -> Any:
    """An instance with checked parameters, even if the class has an `__init__` of its own, as a dataclass has."""
    accepted = _signature(kind).parameters
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in accepted.values()):
        return kind(**given)
    hints = {name: parameter.annotation for name, parameter in accepted.items()}
    types = {name: Any if hint is inspect.Parameter.empty else _resolve(hint, kind) for name, hint in hints.items()}
    values = _converted(kind, given, types | parameter_types(kind))
    for name, parameter in accepted.items():
        if (
            parameter.default is parameter.empty
            and parameter.kind is not parameter.VAR_POSITIONAL
            and name not in given
        ):
            raise _missing(kind, name)
    instance = kind(**{name: value for name, value in values.items() if name in accepted})
    for name in values.keys() - accepted.keys():
        setattr(instance, name, values[name])
    return instance


def _converted(kind: type, given: dict[str, Any], types: dict[str, Any]) -> dict[str, Any]:
    values = {}
    for name, value in given.items():
        if name not in types or isinstance(class_attribute(kind, name), property):
            raise UserError(f"{kind.__name__} has no parameter {name!r}; {did_you_mean(name, types)}")
        try:
            values[name] = _as_type(value, types[name])
        except msgspec.ValidationError as error:
            problem = str(error).replace("`", "")
            raise UserError(
                f"{kind.__name__} parameter {name} = {value!r:.80}: {problem[0].lower()}{problem[1:]}"
            ) from None
    return values


def _missing(kind: type, name: str) -> MissingParameterError:
    return MissingParameterError(f"{kind.__name__} needs the parameter {name!r}; give it in `params`")


def is_path(hint: Any) -> bool:
    return hint is Path or Path in get_args(hint)


def _as_type(value: Any, hint: Any) -> Any:
    if is_path(hint) and isinstance(value, str | Path):
        return Path(value)
    if isinstance(value, np.generic):
        value = value.item()
    if hint in (list, dict, set) and isinstance(value, hint):
        return value
    if not isinstance(value, str | int | float | list | tuple | dict | None) and hint not in (str, int, float, bool):
        return value  # an object of the user's own, which no config file can hold
    try:
        converted = msgspec.convert(value, hint)
    except TypeError:  # a type that msgspec cannot check
        return value
    # The caller's own list or dict, so that it can collect what the strategy puts there.
    return (
        value if isinstance(value, list | dict) and type(value) is type(converted) and value == converted else converted
    )


def _resolve(hint: Any, owner: type) -> Any:
    if not isinstance(hint, str):
        return hint
    try:
        return eval(hint, getattr(sys.modules.get(owner.__module__), "__dict__", {}))
    except NameError:  # imported only for type checking
        return Any
