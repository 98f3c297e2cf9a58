"""The same bars, written as each kind of vendor, editor and spreadsheet writes them."""

import pytest

from engine import load_bars
from engine.errors import UserError
from tests.data.samples import HEADER, assert_same, make_bars, notes, read, render

DAILY, HOURLY = make_bars(), make_bars(60, "h", "2024-01-12")
OHLCV = "{o},{h},{l},{c},{v:.0f}"
CHLOV = "{c},{h},{l},{o},{v}"
DATE = "{t:%Y-%m-%d},"

DAILY_DIALECTS = {
    "any order and case": (" VOLUME,close ,Low,HIGH,date,Open", "{v},{c},{l},{h},{t:%Y-%m-%d},{o}"),
    "row numbers": (",Date,Open,High,Low,Close,Volume", "7," + DATE + OHLCV),
    "unnamed index": (",open,high,low,close,volume", DATE + OHLCV),
    "R row names": ('"X.Open","X.High","X.Low","X.Close","X.Volume"', '"{t:%Y-%m-%d}",' + OHLCV),
    "R zoo": ('"Index" "Open" "High" "Low" "Close" "Volume"', "{t:%Y-%m-%d} {o} {h} {l} {c} {v}"),
    "aligned with spaces": ("  Date     Open  High  Low  Close  Volume", "{t:%Y-%m-%d}  {o:9} {h:9} {l:9} {c:9} {v}"),
    "bars": ("Date|Open|High|Low|Close|Volume", "{t:%d.%m.%Y}|{o}|{h}|{l}|{c}|{v}"),
    "numbered": ("date,1. open,2. high,3. low,4. close,5. volume", DATE + OHLCV),
    "units": ("Date,Open (USD),High (USD),Low (USD),Close* (USD),Volume (shares)", DATE + OHLCV),
    "price words": ("Date,Open Price,High Price,Low Price,Close Price,Total Traded Quantity", DATE + OHLCV),
    "Bloomberg": ("Security,SPX Index\nStart,1/2/2024\n\nDates,PX_OPEN,PX_HIGH,PX_LOW,PX_LAST,PX_VOLUME", DATE + OHLCV),
    "letters": ("t,o,h,l,c,v", "{s}000," + OHLCV),
    "previous close": ("Date,Prev Close,Last,Open,High,Low,Close,Volume,52W High", DATE + "5,6," + OHLCV + ",7"),
    "bid only": ("Date,BidOpen,BidHigh,BidLow,BidClose,Volume", DATE + OHLCV),
    "Tiingo": (HEADER + ",adjClose,adjHigh,adjLow,adjOpen,adjVolume", DATE + OHLCV + ",{c},{h},{l},{o},{v}"),
    "old yfinance": (
        "Price,Close,High,Low,Open,Volume\nTicker" + ",7203" * 5 + "\nDate,,,,,",
        DATE + CHLOV,
    ),
    "tickers like names": ("Price,Date,Close,High,Low,Open,Volume\nTicker,,C,C,C,C,C", "0," + DATE + CHLOV),
    "end of the day": (HEADER, "{t:%Y-%m-%d} 23:59:59," + OHLCV),
    "yfinance, reset": ("Date,Close,High,Low,Open,Volume\n,X,X,X,X,X", DATE + CHLOV),
    "Yahoo's page": (
        "Date\tOpen\tHigh\tLow\tClose Close price adjusted for splits.\tVolume",
        "{t:%b %d, %Y}\t{o:,}\t{h:,}\t{l:,}\t{c:,}\t{v:,.0f}",
    ),
    "Stooq bulk": (
        "<TICKER>,<PER>,<DATE>,<TIME>,<OPEN>,<HIGH>,<LOW>,<CLOSE>,<VOL>,<OPENINT>",
        "X.US,D,{t:%Y%m%d},000000," + OHLCV + ",0",
    ),
    "MetaStock": ("", "XYZ,{t:%Y%m%d}," + OHLCV),
    "NinjaTrader": ("", "{t:%Y%m%d};{o};{h};{l};{c};{v:.0f}"),
    "Yahoo, no header": ("", DATE + "{o},{h},{l},{c},{c},{v}"),
    "numbered columns": ("0,1,2,3,4,5", "{s}," + OHLCV),
    "dollars": (HEADER, DATE + '"${o:,}", "US${h:,}","{l:,} €",£{c},"{v:,.0f}"'),
    "weekday": (HEADER, '"{t:%A, %B %d, %Y}",' + OHLCV),
    "short year": (HEADER, "{t:%m/%d/%y}," + OHLCV),
    "year first, short": (HEADER, "{t:%y%m%d}," + OHLCV),
    "Chinese dates": (HEADER, "{t.year}年{t.month}月{t.day}日," + OHLCV),
    "spaced dots": (HEADER, "{t.day}. {t.month}. {t.year}," + OHLCV),
    "packed month": (HEADER, "{t:%d%b%Y}," + OHLCV),
    "Tokyo midnight": (HEADER, "{t:%Y-%m-%d} 00:00:00+09:00," + OHLCV),
    "session open": (HEADER, "{t:%Y-%m-%d}T09:30:00-05:00," + OHLCV),
    "JavaScript": (HEADER, "{t:%a %b %d %Y} 00:00:00 GMT+0530 (India Standard Time)," + OHLCV),
    "download time": ("timestamp," + HEADER, "1735689600," + DATE + OHLCV),
}

HOURLY_DIALECTS = {
    "seconds with a fraction": (
        "Timestamp,Open,High,Low,Close,Volume_(BTC),Volume_(Currency)",
        "{s}.0," + OHLCV + ",{q}",
    ),
    "nanoseconds": ("ticker,volume,open,close,high,low,window_start", "X,{v},{o},{c},{h},{l},{s}000000000"),
    "Binance futures": (
        "open_time,open,high,low,close,volume,close_time,quote_volume,taker_buy_volume",
        "{s}000," + OHLCV + ",{s}999,{q},1",
    ),
    "CoinAPI": ("time_open,time_period_start," + HEADER[5:], "{t:%Y-%m-%dT%H}:00:03Z,{t}," + OHLCV),
    "quote volume first": ("time,open,high,low,close,Volume USD,Volume ETH", "{s},{o},{h},{l},{c},{q},{v}"),
    "CryptoCompare": ("time,open,high,low,close,volumefrom,volumeto", "{s}," + OHLCV + ",{q}"),
    "rounded unix": ("unix,date,open,high,low,close,volume", "1.70502E+12,{t:%m/%d/%Y %H:%M}," + OHLCV),
    "real volume": (
        "<DATE>,<TIME>,<OPEN>,<HIGH>,<LOW>,<CLOSE>,<TICKVOL>,<VOL>",
        "{t:%Y.%m.%d,%H:%M:%S},{o},{h},{l},{c},3,{v}",
    ),
    "Coinbase order": ("", "{s},{l},{h},{o},{c},{v}"),
    "KuCoin order": ("", "{s},{o},{c},{h},{l},{v},{q}"),
    "Kraken's average": ("", "{s},{o},{h},{l},{c},{l},{v},12"),
    "MetaTrader 4": ("", "{t:%Y.%m.%d,%H:%M}," + OHLCV),
    "one name for date and time": (HEADER + ",OpenInterest", "{t:%Y-%m-%d,%H:%M:%S}," + OHLCV + ",0"),
    "Spanish clock": ("Fecha,Hora,Apertura,Máximo,Mínimo,Cierre,Volumen", "{t:%d/%m/%Y,%H:%M}," + OHLCV),
    "packed clock": ("", "{t:%Y%m%d,%H%M}," + OHLCV),
    "lost zeros": ("Date,Time,Open,High,Low,Close,Volume", "{t:%Y%m%d},{t.hour}0000," + OHLCV),
    "clock first": ("Time,Date,Open,High,Low,Close,Volume", "{t:%I:%M %p,%m/%d/%Y}," + OHLCV),
    "spaces and a clock": ("", "{t:%Y-%m-%d %H:%M} {o} {h} {l} {c} {v}"),
    "narrow space": (HEADER, "{t:%m/%d/%Y %I:%M:%S}\u202f{t:%p}," + OHLCV),
    "14 digits": (HEADER, "{t:%Y%m%d%H%M%S}," + OHLCV),
    "12 digits": ("", "{t:%Y%m%d%H%M}," + OHLCV),
    "basic ISO": (HEADER, "{t:%Y%m%dT%H%M%SZ}," + OHLCV),
    "seven decimals": (HEADER, "{t:%Y-%m-%dT%H:%M:%S}.0000000Z," + OHLCV),
    "Dukascopy": ("Local time,Open,High,Low,Close,Volume", "{t:%d.%m.%Y %H:%M:%S}.000 GMT-0000," + OHLCV),
    "Interactive Brokers": (HEADER, "{t:%Y%m%d  %H:%M:%S} Europe/London," + OHLCV),
    "grouped epochs": ("", '"{s:,}",' + OHLCV),
}


@pytest.mark.parametrize("kind", DAILY_DIALECTS)
@pytest.mark.parametrize("step", [1, -1])
def test_daily_dialects(tmp_path, kind, step):
    assert_same(read(tmp_path, render(DAILY[::step], *DAILY_DIALECTS[kind])), DAILY)


@pytest.mark.parametrize("kind", HOURLY_DIALECTS)
@pytest.mark.parametrize("step", [1, -1])
def test_hourly_dialects(tmp_path, kind, step):
    assert_same(read(tmp_path, render(HOURLY[::step], *HOURLY_DIALECTS[kind])), HOURLY)


SAVED_AS = {
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: text.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "UTF-16, no mark": lambda text: text.encode("utf-16-le"),
    "UTF-32": lambda text: text.encode("utf-32"),
    "Windows-1252": lambda text: f"Société Générale, données\n{text}".encode("cp1252"),
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "CRCRLF": lambda text: text.replace("\n", "\r\r\n"),
    "no last line end": str.rstrip,
    "blank rows": lambda text: "\n\n" + text.replace("\n", "\n  \n,,,,,\n\n"),
    "many blank rows at the end": lambda text: text + ",,,,,\n" * 500,
    "stray spaces": lambda text: " " + text.replace(",", " , ").replace("\n", " \n "),
    "quotes": lambda text: '"' + text.rstrip().replace(",", '","').replace("\n", '"\n"') + '"',
    "trailing separators": lambda text: text.replace("\n", ",,\n"),
    "trailing separators on bars only": lambda text: text.replace("0\n", "0,\n"),
    "separator hint": lambda text: "sep=;\n" + text.replace(",", ";"),
    "title": lambda text: "Prices, daily\nExported,2024-03-01\nRows,30\n\n" + text,
    "long title": lambda text: "Setting,on\n" * 110 + text,
    "footer": lambda text: text + '\nTotal,1,2,3,4,123456789\n"Downloaded as of 03-01-2024 09:00"\n',
    "comment": lambda text: text.replace("\n2024-01-10", "\n# a holiday follows\n2024-01-10"),
    "joined files": lambda text: text.replace("\n2024-02-01", f"\n{HEADER}\n2024-02-01"),
    "decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "end-of-file mark": lambda text: text + "\x1a",
}


@pytest.mark.parametrize("kind", SAVED_AS)
def test_ways_of_saving(tmp_path, kind):
    assert_same(read(tmp_path, SAVED_AS[kind](render(DAILY))), DAILY)


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("group", [".", " ", "\xa0", "'"])
def test_continental_numbers(tmp_path, group, encoding):
    text = render(DAILY, HEADER.replace(",", ";"), "{t:%Y-%m-%d};{o:,} €;{h:,} €;{l:,} €;{c:,} €;{v:,.0f}")
    assert_same(read(tmp_path, text.translate({ord(","): group, ord("."): ","}).encode(encoding)), DAILY)


def test_volume_multiples_and_lakhs_are_exact(tmp_path):
    cells = ["1.1K", "3.6433亿", "8.07B", '"57,77,575"', "-"]
    text = "".join(f"2024-01-0{day + 1},2.5,2.5,2.5,2.5,{cell}\n" for day, cell in enumerate(cells))
    assert read(tmp_path, f"{HEADER}\n{text}")["volume"].tolist() == [1100, 364_330_000, 8_070_000_000, 5_777_575, 0]


def test_a_comma_that_could_be_either_needs_the_option(tmp_path):
    text = "date;close\n2024-01-02;1,234\n2024-01-03;1,236\n"
    with pytest.raises(UserError, match=r"line 2: .*'1,234'.*decimal"):
        read(tmp_path, text)
    assert read(tmp_path, text, decimal=",")["close"].tolist() == [1.234, 1.236]
    assert read(tmp_path, text, decimal=".")["close"].tolist() == [1234, 1236]


def test_a_point_that_could_be_either_needs_the_option_in_a_continental_file(tmp_path):
    text = "date;close\n22.01.2024;1.234\n23.01.2024;998\n"
    with pytest.raises(UserError, match="decimal"):
        read(tmp_path, text)
    assert read(tmp_path, text, decimal=",")["close"].tolist() == [1234, 998]


def test_one_column_settles_the_decimal_mark_for_all(tmp_path):
    text = "date;close;volume\n2024-01-02;1.234;1.000.000\n2024-01-03;1.236;2.000.000\n"
    assert read(tmp_path, text)["close"].tolist() == [1234, 1236]


def test_one_mistyped_comma_does_not_change_the_other_prices(tmp_path):
    text = "date;close\n2024-01-02;1.234\n2024-01-03;1,5\n2024-01-04;1.236\n"
    assert read(tmp_path, text, on_bad_rows="drop")["close"].tolist() == [1.234, 1.236]


LANGUAGES = {
    "Spanish, Investing.com": ("Fecha,Último,Apertura,Máximo,Mínimo,Vol.,% var.", "cohlvq", "cp1252"),
    "Spanish, Yahoo": ("Fecha,Abrir,Máx.,Mín.,Cierre*,Cierre ajus.**,Volumen", "ohlccv", "cp1252"),
    "Portuguese, Investing.com": ("Data,Último,Abertura,Máxima,Mínima,Vol.,Var%", "cohlvq", "cp1252"),
    "Portuguese, B3": ("Data,Preço de Abertura,Preço Máximo,Preço Mínimo,Fechamento,Quantidade", "ohlcv", "cp1252"),
    "German, Investing.com": ("Datum,Zuletzt,Eröffn.,Hoch,Tief,Vol.,+/- %", "cohlvq", "cp1252"),
    "German, Ariva": ("Datum,Eröffnung,Hoch,Tief,Schlusskurs,Stücke,Volumen", "ohlcvq", "cp1252"),
    "French, Investing.com": ("Date,Dernier,Ouv., Plus Haut,Plus Bas,Vol.,Variation %", "cohlvq", "cp1252"),
    "French, Yahoo": ("Date,Ouverture,Élevé,Faible,Clôture*,Volume", "ohlcv", "cp1252"),
    "Polish, Investing.com": ("Data,Ostatnio,Otwarcie,Max.,Min.,Wol.,Zmiana%", "cohlvq", "cp1250"),
    "Polish, Stooq": ("Data,Otwarcie,Najwyzszy,Najnizszy,Zamkniecie,Wolumen", "ohlcv", "cp1250"),
    "Polish, GPW": ("Data,Kurs otwarcia,Kurs max,Kurs min,Kurs zamknięcia,Wolumen", "ohlcv", "cp1250"),
    "Russian, Investing.com": ("Дата,Цена,Откр.,Макс.,Мин.,Объём,Изм. %", "cohlvq", "cp1251"),
    "Russian": ("Дата,Цена открытия,Максимум,Минимум,Цена закрытия,Объем", "ohlcv", "cp1251"),
    "Chinese, Investing.com": ("日期,收盘,开盘,高,低,交易量,涨跌幅", "cohlvq", "gbk"),
    "Chinese, Eastmoney": ("日期,开盘,收盘,最高,最低,成交量,成交额", "ochlvq", "gbk"),
    "Chinese, Taiwan": ("日期,成交股數,成交金額,開盤價,最高價,最低價,收盤價", "vqohlc", "big5"),
}


@pytest.mark.parametrize("kind", LANGUAGES)
def test_headers_in_other_languages(tmp_path, kind):
    header, order, encoding = LANGUAGES[kind]
    text = render(DAILY, header, DATE + ",".join(f"{{{letter}}}" for letter in order))
    assert_same(read(tmp_path, text), DAILY)
    assert_same(read(tmp_path, text.encode(encoding), encoding=encoding), DAILY)


def test_a_header_in_an_old_code_page_needs_the_encoding(tmp_path):
    data = render(DAILY, "Дата,Откр.,Макс.,Мин.,Цена,Объём").encode("cp1251")
    with pytest.raises(UserError, match="not UTF-8, so set encoding"):
        read(tmp_path, data)
    for wrong in ("utf-8", "klingon"):
        with pytest.raises(UserError, match=f"cannot be read with encoding = '{wrong}'"):
            read(tmp_path, data, encoding=wrong)


@pytest.mark.parametrize(
    "columns",
    [
        {"open": "Avaus", "high": "ylin", "low": "Alin", "close": "Päätös"},
        {"Avaus": "open", "Ylin": "high", "Alin": "low", "Päätös": "close"},
        {"date": 0, "open": 2, "high": 3, "low": 4, "close": 1},
        ["time", "close", "open", "high", "low", "volume"],
    ],
)
def test_unknown_names_need_columns(tmp_path, columns):
    text = render(DAILY, "Päivä,Päätös,Avaus,Ylin,Alin,Vol.", DATE + "{c},{o},{h},{l},{v}")
    with pytest.raises(UserError, match=r"Päätös.*columns"):
        read(tmp_path, text)
    assert_same(read(tmp_path, text, columns=columns), DAILY)
    assert_same(read(tmp_path, text.encode("cp1252"), columns=columns), DAILY)


def test_without_a_header_columns_may_give_the_volume_alone(tmp_path):
    assert_same(read(tmp_path, render(DAILY, "", DATE + "{o},{h},{l},{c},{q},{v}"), columns={"volume": 6}), DAILY)
    bars = read(tmp_path, render(DAILY, "", DATE + "{c},{v}"), columns={"volume": 2})
    assert_same(bars[["close", "volume"]], DAILY[["close", "volume"]])


def test_price_scale_gives_the_exact_decimals(tmp_path):
    text = render((DAILY * [10_000, 10_000, 10_000, 10_000, 1]).round(), "")
    assert "set price_scale" in notes(read(tmp_path, text))
    assert_same(read(tmp_path, text, price_scale=0.0001), DAILY)


@pytest.mark.parametrize(
    ("header", "row", "cause"),
    [
        ("Date,Avaus,Ylin,Alin,Close,Volume", OHLCV, "highs and lows"),
        ("Date,High,Low,Close", "{h},{l},{c}", "open"),
        ("Date,Open,High,Low,Close,Close", "{o},{h},{l},{c},{o}", "more than one"),
        (
            "Date,BidOpen,BidHigh,BidLow,BidClose,AskOpen,AskHigh,AskLow,AskClose",
            "{o},{h},{l},{c},{o},{h},{l},{c}",
            "sets",
        ),
        ("Date,AAA,BBB", "{c},{o}", "close"),
        ("", "{c},{h},{l},{o},{v}", "behaves like the close"),
        ("", "{v},{c},{l},{h},{o}", "do not fit"),
    ],
)
def test_unclear_columns_are_refused(tmp_path, header, row, cause):
    with pytest.raises(UserError, match=f"{cause}.*columns option"):
        read(tmp_path, render(DAILY, header, DATE + row))


@pytest.mark.parametrize("header", ["Date,price", "DATE,SP500", "Date,Adj Close", ""])
def test_a_close_alone_gives_flat_bars_and_says_so(tmp_path, header):
    bars = read(tmp_path, render(DAILY, header, DATE + "{c}"))
    assert_same(bars, DAILY.assign(open=DAILY["close"], high=DAILY["close"], low=DAILY["close"], volume=0.0))
    assert "flat" in notes(bars)


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("id,open,high,low,close,amount,vol", "{time},100,103,99,102,50,5060"),
        ("id,open,high,low,close,amount,vol", "{time},100,103,99,102,5060,50"),
        (
            "ts_event,rtype,publisher_id,open,high,low,close,volume",
            "{time}000000000,33,1,100000000000,103000000000,99000000000,102000000000,50",
        ),
    ],
)
def test_units_that_a_header_does_not_state(tmp_path, header, row):
    rows = [row.format(time=1_700_000_040 + 60 * minute) for minute in range(5)]
    (tmp_path / "bars.csv").write_text("\n".join([header, *rows]))
    assert list(load_bars(tmp_path / "bars.csv").iloc[0]) == [100, 103, 99, 102, 50]


def test_a_ticker_that_spells_a_month_keeps_its_name(tmp_path):
    for ticker in ("MAR", "IBM"):
        (tmp_path / f"{ticker}_daily.csv").write_text("date,close\n2024-01-02,1\n2024-01-03,2")
    assert sorted(load_bars(tmp_path / "*.csv")) == ["IBM_daily", "MAR_daily"]
