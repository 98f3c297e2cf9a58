"""Lets one strategy instance be run again, and still be looked at between runs."""

import copy
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from engine.core.parameters import parameter_types
from engine.core.strategy import Strategy

_RECORD = "_before_and_after_last_run"


@contextmanager
def as_new(strategy: Strategy) -> Iterator[None]:
    """Undo what the last run did to the instance's attributes. Those the user has set since are kept."""
    kind: type = type(strategy)
    attributes = vars(strategy)
    before, after = attributes.pop(_RECORD, ({}, {}))
    for name, value in after.items():
        if attributes.get(name) is value and name in before:
            attributes[name] = before[name]
        elif attributes.get(name) is value:
            attributes.pop(name, None)
    # A list given as a parameter may be the caller's, there to be filled.
    before = {name: value if name in parameter_types(kind) else _own(value) for name, value in attributes.items()}
    try:
        yield
    finally:
        attributes[_RECORD] = (before, dict(attributes))


def _own(value: Any) -> Any:
    return copy.copy(value) if isinstance(value, list | dict | set | deque) else value
