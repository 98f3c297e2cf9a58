"""Which symbol a file holds when it does not say, and which symbols were asked for."""

import re
import unicodedata
from collections.abc import Collection, Sequence
from itertools import takewhile
from pathlib import PurePath

import numpy as np

from engine.data.table import Cells, Ints, as_text, distinct
from engine.errors import UserError, did_you_mean

_EXTENSIONS = r"(?i)(\.(csv|tsv|txt|dat|jsonl?|ndjson|parquet|pq|feather|arrow|gz|zip|bz2|xz|zst))+$"
_MONTHS = (
    "jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?|oct(ober)?|(nov|dec)(ember)?"
)
# A date or a part number in a file's name. 2002.TW is a share.
_PERIOD = (
    r"(?i)(?<!\d)(19|20)\d\d((0[1-9]|1[0-2])([0-3]\d)?|[mq]\d\d?)?(?!\d|(?-i:\.[A-Z]{1,2})$)"
    r"|(?<![a-z\d])((part|chunk|page|month|week|q)?[-_=]?\d\d?|(part|chunk|page)[-_]?\d+)(?![a-z\d])"
)
_MONTH_NAME = rf"(?<![a-z\d])(?:{_MONTHS})(?![a-z\d])"


def stem(name: str) -> str:
    return re.sub(_EXTENSIONS, "", PurePath(name).name)


def symbols_of_files(names: Sequence[str]) -> dict[str, str]:
    """The symbol of each file. Names that differ only in a date or a part number hold the same one."""
    if len(names) == 1:
        return {names[0]: stem(names[0])}
    paths = {name: [*PurePath(name).parts[:-1], stem(name)] for name in names}
    levels = zip(*(parts[:-1] for parts in paths.values()), strict=False)
    shared = len(list(takewhile(lambda folders: len(set(folders)) == 1, levels)))
    # One month's name among the files is a ticker, such as MAR.
    months = {found[0].lower() for name in names for found in re.finditer(_MONTH_NAME, name, re.IGNORECASE)}
    period = f"{_PERIOD}|{_MONTH_NAME}" if len(months) > 1 else _PERIOD
    groups: dict[tuple[str, ...], list[str]] = {}
    for name, parts in paths.items():
        undated = (re.sub(r"[-_ .()]{2,}", "-", re.sub(period, "", part)).strip("-_ .()") for part in parts[shared:])
        groups.setdefault(tuple(filter(None, undated)), []).append(name)
    folder = next((part for part in paths[names[0]][:shared][::-1] if not re.fullmatch(_PERIOD, part)), "asset")
    labels = {
        key: _label(key, list(groups)) or (stem(own[0]) if len(own) == 1 else folder) for key, own in groups.items()
    }
    return {name: labels[key] for key, own in groups.items() for name in own}


def _label(key: tuple[str, ...], keys: list[tuple[str, ...]]) -> str:
    """The shortest part of the path that no other symbol has: the file's name, or else a folder's."""
    for part in reversed(key):
        if sum(part in other for other in keys) == 1:
            return part
    return "/".join(key)


def select(found: Collection[str], wanted: Sequence[str], name: str, stated: Collection[str]) -> dict[str, str]:
    """The found symbols to keep, each with the name to give it. Those not `stated` are only names of files."""
    if not wanted:
        return {symbol: symbol for symbol in found}
    if len(found) == len(wanted) == 1 and not stated:
        return dict(zip(found, wanted, strict=True))
    chosen = {}
    for symbol in wanted:
        matches = (
            [other for other in found if other == symbol]
            or [other for other in found if bare_symbol(other) == bare_symbol(symbol)]
            or [other for other in found if other not in stated and _names(other, symbol)]
        )
        if len(matches) != 1:
            raise UserError(
                f"{name} has {'several like' if matches else 'no'} {symbol!r}; {did_you_mean(symbol, found)}"
            )
        chosen[matches[0]] = symbol
    return chosen


def rows_by_symbol(column: Cells, times: Ints) -> dict[str, Ints]:
    """The rows of each symbol in a symbol column, with "" for those that have none."""
    names, which = distinct(as_text(column))
    order = np.argsort(which, kind="stable")
    groups = dict(zip(names, np.split(order, np.flatnonzero(np.diff(which[order])) + 1), strict=True))
    usual: dict[str, str] = {}
    for name in sorted(names, key=lambda name: -len(groups[name])):
        # "aapl" among AAPL is a slip. BCpC, with bars at the same times as BCPC, is another share.
        other = "" if name.lower() in ("", "null", "n/a") else usual.setdefault(bare_symbol(name), name)
        if other != name and not (other and np.isin(times[groups[name]], times[groups[other]]).any()):
            groups[other] = np.union1d(groups.pop(name), groups.get(other, order[:0]))
    return groups


def bare_symbol(symbol: str) -> str:
    """The same for BTC/USDT and btcusdt."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", symbol)).casefold()


def _names(file: str, symbol: str) -> bool:
    pattern = r"[\W_]?".join(map(re.escape, re.split(r"[\W_]+", symbol)))
    return re.search(rf"(?<![^\W_]){pattern}(?![^\W_])", file, re.IGNORECASE) is not None
