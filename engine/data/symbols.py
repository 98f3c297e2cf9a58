"""Which symbol a file holds when it does not say, and which symbols were asked for."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from itertools import combinations, takewhile
from pathlib import PurePath

import numpy as np
import pyarrow.compute as pc

from engine.data.table import Cells, Ints, as_text, distinct, normalized
from engine.data.timezones import NO_TIME
from engine.errors import UserError, did_you_mean
from engine.market.series import as_datetime
from engine.market.timeframes import DAY

_EXTENSIONS = r"(?i)(\.(csv|tsv|txt|dat|jsonl?|ndjson|parquet|pq|xls[xmb]?|ods|feather|arrow|gz|zip|bz2|xz|zst))+$"
_MONTHS = "january february march april may june july august september october november december"
# What may tell one symbol's files apart. 2002.TW is a share.
_DATED = r"(?<!\d)(?:19|20)\d\d(?:(?:0[1-9]|1[0-2])(?:[0-3]\d)?|[mq]\d\d?)?(?!\d|(?-i:\.[A-Z]{1,2})$)"
_PART = r"(?<![a-z\d])(?:part|chunk|page|week)[-_= ]?\d+(?![a-z\d])|\(\d\d?\)"
_NUMBERED = r"(?<![a-z\d])(?:month|q)?[-_=]?\d\d?(?![a-z\d])"
_MONTH = rf"(?<![a-z\d])(?:sept|{'|'.join(f'{month}|{month[:3]}' for month in _MONTHS.split())})(?![a-z\d])"
_PERIOD = "|".join((_DATED, _NUMBERED, _MONTH))


def symbols_of_files(spans: Mapping[str, tuple[int, int]]) -> tuple[dict[str, str], dict[str, str]]:
    """The symbol of each file, given its first and last times; and a note for some of those that were kept apart.

    Files hold the same symbol if their names differ only in a part number, or in a period that each one's bars lie in.
    """
    paths = {name: [re.sub(_EXTENSIONS, "", part) for part in PurePath(name).parts] for name in spans}
    if len(paths) == 1:
        return {name: parts[-1] for name, parts in paths.items()}, {}
    levels = zip(*(parts[:-1] for parts in paths.values()), strict=False)
    shared = [folders[0] for folders in takewhile(lambda folders: len(set(folders)) == 1, levels)]
    paths = {name: parts[len(shared) :] for name, parts in paths.items()}
    groups: dict[tuple[str, ...], list[str]] = {}
    for name, parts in paths.items():
        undated = (re.sub(f"(?i){_PART}|{_PERIOD}", "", part) for part in parts)
        key = tuple(filter(None, (re.sub(r"[-_ .()]{2,}", "-", part).strip("-_ .()") for part in undated)))
        groups.setdefault(key, []).append(name)
    keys: dict[str, tuple[str, ...]] = {}
    notes = {}
    for key, names in groups.items():
        texts = {name: "/".join(paths[name]) for name in names}
        if len(names) == 1:  # the date of a download is no part of the symbol, but MAR is a ticker
            apart = not key or bool(re.search(_MONTH, texts[names[0]], re.IGNORECASE))
        elif apart := bool(stray := _outside_its_period(texts, spans)):
            notes[stray] = (
                f"The bars of {PurePath(stray).name} do not lie in a period that its name gives, so it and the files "
                "named like it are separate symbols; a table of paths by symbol joins files."
            )
        keys |= {name: tuple(paths[name]) if apart else key for name in names}
    # The shortest part of the path that no other symbol has: the file's name, or else a folder's.
    uses = Counter(part for key in set(keys.values()) for part in set(key))
    folder = next((part for part in reversed(shared) if not re.fullmatch(f"(?i){_PERIOD}", part)), "asset")
    labels = {key: next((part for part in key[::-1] if uses[part] == 1), "/".join(key)) for key in keys.values()}
    return {name: labels[key] or folder for name, key in keys.items()}, notes


def _outside_its_period(texts: dict[str, str], spans: Mapping[str, tuple[int, int]]) -> str:
    """The first file whose name, where it differs from the others, does not describe all its bars."""
    found = {
        name: [match[0] for match in re.finditer(_PERIOD, re.sub(_PART, "", text, flags=re.I), re.I)]
        for name, text in texts.items()
    }
    if len(set(map(tuple, found.values()))) == 1 and len({text.casefold() for text in texts.values()}) > 1:
        return "" if any(re.search(_PART, text, re.I) for text in texts.values()) else next(iter(texts))
    common = set.intersection(*map(set, found.values()))
    for name, tokens in found.items():
        first, last = spans[name]
        if last == NO_TIME:
            continue
        # Time zones, and an end that is included, put a few bars in the day before or after.
        middle = (first + last) // 2
        start, end = as_datetime(min(first + DAY, middle)), as_datetime(max(last - DAY, middle))
        dated = [token for token in tokens if re.fullmatch(_DATED, token, re.I)]
        if len(dated) > 1:  # from one date to another
            fits = min(dated)[:4] <= f"{start:%Y}" and f"{end:%Y}" <= max(dated)[:4]
        else:
            telling = {_spelling(token) for token in tokens if token in dated or token not in common}
            fits = bool(tokens) and telling <= _periods(start, end)
        if not fits:
            return name
    return ""


def _periods(start: datetime, end: datetime) -> set[str]:
    """The names of the year, quarter, month, day and hour, as far as each holds both times."""
    names: list[str] = []
    for spellings in ("%Y %y", "q{q} %Yq{q}", "%m %Y%m %Ym%m {month}", "%d %Y%m%d", "%H"):
        first, last = (
            time.strftime(spellings.format(q=(time.month + 2) // 3, month=_MONTHS.split()[time.month - 1]))
            for time in (start, end)
        )
        if first != last:
            break
        names += first.split()
    return set(map(_spelling, names))


def _spelling(period: str) -> str:
    """The same for March and MAR, and for month=03 and 3."""
    bare = re.sub(r"month|[-_=]|(?<!\d)0(?=\d)", "", period.lower())
    return bare[:3] if bare.isalpha() else bare


def select(
    found: Collection[str], wanted: Sequence[str], name: str, stated: Collection[str], missing_ok: bool = False
) -> dict[str, str]:
    """The found symbols to keep, each with the name to give it. Those not `stated` are only names of files."""
    if not wanted:
        return {symbol: symbol for symbol in found}
    if len(found) == len(wanted) == 1 and not stated:
        return dict(zip(found, wanted, strict=True))
    alike, containing = defaultdict(list), defaultdict(list)
    for other in found if any(symbol not in found for symbol in wanted) else ():
        alike[bare_symbol(other)].append(other)
        parts = [] if other in stated else re.split(r"[\W_]+", other)
        for run in {bare_symbol("".join(parts[first:last])) for first, last in combinations(range(len(parts) + 1), 2)}:
            containing[run].append(other)
    chosen = {}
    for symbol in wanted:
        matches = [symbol] if symbol in found else alike[bare_symbol(symbol)] or containing[bare_symbol(symbol)]
        if len(matches) == 1:
            chosen[matches[0]] = symbol
        elif matches or not missing_ok:
            how_many = "several like" if matches else "no"
            raise UserError(f"{name} has {how_many} {symbol!r}; {did_you_mean(symbol, found)}")
    return chosen


def rows_by_symbol(column: Cells, times: Ints) -> dict[str, Ints]:
    """The rows of each symbol in a symbol column, with "" for those that have none."""
    names, which = distinct(pc.utf8_ltrim(normalized(as_text(column)), "'"))  # a quote keeps 000938 text in Excel
    order = np.argsort(which, kind="stable")
    groups = dict(zip(names, np.split(order, np.flatnonzero(np.diff(which[order])) + 1), strict=True))
    usual: dict[str, str] = {}
    for name in sorted(names, key=lambda name: -len(groups[name])):
        # "aapl" or "AAPL." among AAPL is a slip. BCpC, with bars at the same times as BCPC, is another share.
        plain = re.sub(r"\W+$", "", name.casefold())
        other = "" if name.lower() in ("", "null", "n/a") else usual.setdefault(plain, name)
        if other != name and not (other and np.isin(times[groups[name]], times[groups[other]]).any()):
            groups[other] = np.union1d(groups.pop(name), groups.get(other, order[:0]))
    return groups


def bare_symbol(symbol: str) -> str:
    """The same for BTC/USDT and btcusdt."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", symbol)).casefold()
