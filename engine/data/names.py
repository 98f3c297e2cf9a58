"""What vendors call each column."""

import re
import unicodedata
from functools import lru_cache

from engine.market.series import FIELDS

PRICES = FIELDS[:4]

# Lower case without punctuation, the surest name first.
_NAMES = {
    "time": "timeperiodstart periodstart windowstart opentime timeopen starttime timestart begin start unix "
    "unixtimestamp unixtime epoch timestamp tsevent ts datetime date time tradedate tradingday traddt "
    "observationdate dtyyyymmdd day dt t",
    "close_time": "closetime timeclose endtime timeend timeperiodend periodend",
    "open": "open opening opnpric o first",
    "high": "high highest hghpric h max",
    "low": "low lowest lwpric l min",
    "close": "close closing closelast clspric c last latest price settle",
    "adj_close": "adjclose adjustedclose closeadj closeadjusted adjclosing adjusted",
    "volume": "basevolume volumebase baseassetvolume volume vol v realvolume volumefrom totalvolume volumetraded "
    "totaltradedquantity tottrdqty ttltradgvol ttltrdqnty sharestraded noofshares quantity qty tickvolume tickvol",
    "symbol": "symbol ticker tckrsymb pair instrument tscode symbolid",
    "name": "code sym tic asset stock security market coin name",  # symbols in some files, anything in others
}
_ROLES = {name: (role, rank) for role, names in _NAMES.items() for rank, name in enumerate(names.split())}
_FILLER = {"price", "px", "usd", "eur", "gbp", "inr", "jpy", "utc", "gmt", "local", "ms", "ns", "24h"}
_NOT_A_VOLUME = {"taker", "maker", "buy", "sell", "up", "down", "ma", "sma", "ema", "avg", "average", "mean", "adj"}
_NOT_A_VOLUME |= {"adjusted", "change", "ratio", "weighted", "delta", "pct", "log", "z", "signal", "balance"}
_UNSURE = 1000  # the rank of a name such as "Volume BTC"


def words(name: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFKC", name))
    return re.findall(r"[^\W_]+|%", spaced.casefold())


@lru_cache(maxsize=4096)
def role_of(name: str) -> tuple[str, int]:
    """What a column of this name holds ("" if unknown), and its rank among such names: the lowest is surest."""
    if name in FIELDS:
        return name, -1
    name = re.sub(r"(?<=Close)\s*(Adjusted c|C)lose price adjusted.*", "", name)  # Yahoo's tooltips, when copied
    bare = re.sub(r"^\d+[a-z]?\. |(?<=\w)\s*[(\[][^%]*[)\]]$", "", name.strip())  # "1. open", "Open (USD)"
    parts = words(bare)
    if {"adj", "adjusted"} & set(words(name)) - set(parts):
        parts.insert(0, "adj")
    keys = ("".join(words(name)), "".join(parts), "".join(word for word in parts if word not in _FILLER))
    for trimmed, key in enumerate(keys):
        if key in _ROLES:
            role, rank = _ROLES[key]
            return role, rank * len(keys) + trimmed
    if "volume" in parts and "".join(parts).isalpha() and not _NOT_A_VOLUME.intersection(parts):
        return "volume", _UNSURE + ("quote" in parts)
    return "", 0


def split_family(name: str) -> tuple[str, str] | None:
    """The field and the rest of a name such as "AAPL.Open", "bid_close" or "('Close', 'MSFT')"."""
    field = r"(?i:adj\w*\W?close|adjusted|open|high|low|close|volume)|(?<=[._])[ohlc]$"
    match = re.search(rf"(?:(?<![A-Za-z])|(?<=[a-z])(?=[A-Z]))(?:{field})(?![a-z])", name)
    if not match:
        return None
    return role_of(match[0])[0], (name[: match.start()] + name[match.end() :]).strip(" ._-:,'\"()[]")
