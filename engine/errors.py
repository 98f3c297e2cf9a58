"""Errors that name a mistake in the input."""

from collections.abc import Iterable


class UserError(ValueError):
    """A mistake the user can mend. Commands print it as one line and exit with status 2."""


class LookAheadError(UserError):
    """A function of the bars gave a value that depends on later bars."""


class CompileError(UserError):
    """A compiled strategy uses something that numba cannot compile."""


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """The end of an "unknown name" message: the nearest known name, or all of them."""
    from difflib import get_close_matches

    names = sorted(known)
    if nearest := get_close_matches(name, names, n=1):
        return f"did you mean {nearest[0]!r}?"
    return f"known: {', '.join(names) or 'none'}"
