"""What vendors call each column."""

import re
import unicodedata
from functools import lru_cache

from engine.market.series import FIELDS

PRICES = FIELDS[:4]

EVENTS = ("cash_dividend", "split_ratio")
YAHOO_EVENTS = (["dividends"], ["stock", "splits"])

# In lower case, without punctuation or accents, the surest name first. English is followed by Spanish, Portuguese,
# German, French, Polish, Russian and Chinese.
CLOCK_NAMES = "time hour minute clock timestamp hora zeit uhrzeit heure czas godzina время 时间 時間"
_NAMES = {
    "time": "timeperiodstart periodstart windowstart opentime timeopen starttime timestart begin start unix "
    "unixtimestamp unixtime epoch timestamp tsevent ts datetime date time tradedate tradingday traddt "
    "observationdate dtyyyymmdd day dt t fundingtime calctime "
    "fecha fechahora fechayhora hora data datahora datum zeit uhrzeit seance heure czas дата датаивремя время "
    "日期 交易日期 交易时间 时间 時間",
    "close_time": "closetime timeclose endtime timeend timeperiodend periodend",
    "open": "open opening opnpric o first apertura abrir abertura eroffnung eroeffnung eroffn eroffnungskurs erster "
    "ouverture ouv premier otwarcie otwarcia открытие открытия откр 开盘价 开盘 開盤價 開盤 开市 開市",
    "high": "high highest hghpric h max maximo maxima alto alta hoch hochst hochstkurs tageshoch plushaut haut "
    "eleve najwyzszy maksymalny maksimum maks максимум максимальная макс 最高价 最高 最高價 高",
    "low": "low lowest lwpric l min minimo minima bajo baixa baixo tief tiefst tiefstkurs tagestief plusbas bas faible "
    "najnizszy minimalny minimum минимум минимальная мин 最低价 最低 最低價 低",
    "close": "close closing closelast clspric c cierre cerrar fechamento fechar fecho schluss schlusskurs cloture clot "
    "fermeture zamkniecie zamkniecia закрытие закрытия закр 收盘价 收盘 收盤價 收盤 收市 last latest price settle "
    "ultimo zuletzt letzter dernier ostatnio последняя посл precio preco kurs cours cena цена",
    "adj_close": "adjclose adjustedclose closeadj closeadjusted adjclosing adjusted cierreajustado cierreajus "
    "fechamentoajustado adjschluss bereinigterschlusskurs clotureajustee",
    "volume": "basevolume volumebase baseassetvolume volume vol v realvolume volumefrom totalvolume volumetraded "
    "totaltradedquantity tottrdqty ttltradgvol ttltrdqnty sharestraded noofshares quantity qty tickvolume tickvol "
    "stucke stuck volumen quantidade wolumen wol объем 成交量 交易量 成交股數",
    "adj_volume": "adjvolume adjustedvolume volumeadj",
    "cash_dividend": "cashdividend divcash dividendamount exdividend cashdividends dividends dividend",
    "split_ratio": "splitratio splitfactor splitcoefficient stocksplits stocksplit splits split",
    "symbol": "symbol ticker tckrsymb pair instrument tscode symbolid simbolo symbole тикер 股票代码 证券代码 代码",
    "name": "code sym tic asset stock security market coin name",  # symbols in some files, anything in others
}
_ROLES = {name: (role, rank) for role, names in _NAMES.items() for rank, name in enumerate(names.split())}
_FILLER = {"price", "px", "usd", "eur", "gbp", "inr", "jpy", "utc", "gmt", "local", "ms", "ns", "24h"}
_FILLER |= {"precio", "preco", "de", "kurs", "cours", "cena", "цена"}
_NOT_A_VOLUME = {"taker", "maker", "buy", "sell", "up", "down", "ma", "sma", "ema", "avg", "average", "mean", "adj"}
_NOT_A_VOLUME |= {"adjusted", "change", "ratio", "weighted", "delta", "pct", "log", "z", "signal", "balance"}
_UNSURE = 1000  # the rank of a name such as "Volume BTC"


def words(name: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFKD", name))
    return re.findall(r"[^\W_]+|%", re.sub("[\u0300-\u036f]", "", spaced).casefold())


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
