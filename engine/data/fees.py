"""Says which fees are in force on an exchange's data, and where they came from."""

from collections.abc import Iterable, Mapping

from engine.core.settings import BrokerSettings, broker_settings
from engine.terminal import name_some


def fee_notes(symbols: Iterable[str], settings: BrokerSettings, market: Mapping[str, object], source: str) -> list[str]:
    """A sentence for each group of symbols with the same fees. `source` is where the `market`'s own came from."""
    defaults = broker_settings({}, market)
    groups: dict[str, list[str]] = {}
    for symbol in symbols:
        maker, taker = (settings.of(key, symbol) for key in ("maker_fee", "taker_fee"))
        is_own = (maker != defaults.of("maker_fee", symbol), taker != defaults.of("taker_fee", symbol))
        origin = [source or "Candlebus's defaults", f"[broker] and {source or 'the defaults'}", "[broker]"][sum(is_own)]
        fees = f"{maker * 100:g}% maker and {taker * 100:g}% taker, from {origin}"
        if per_unit := settings.of("fee_per_unit", symbol):
            fees += f", plus {per_unit:g} a unit"
        groups.setdefault(fees, []).append(symbol)
    return [f"Fees for {name_some(names)}: {fees}." for fees, names in groups.items()]
