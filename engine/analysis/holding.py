"""The yardstick: what the `buy_and_hold` strategy makes on the same bars, through the same broker."""

import numpy as np

from engine.core.broker import Broker
from engine.core.ledger import Ledger
from engine.core.settings import BrokerSettings
from engine.kernel.state import TARGET_WEIGHT
from engine.market.tape import Tape


def hold(tape: Tape, settings: BrokerSettings, first_step: int, last_step: int) -> Ledger:
    """Buy an equal weight of each symbol after its first bar."""
    firsts = enumerate(zip(tape.series, tape.rows_before(first_step), strict=True))
    listings = sorted((tape.times.searchsorted(one.times[row]), slot) for slot, (one, row) in firsts if row < len(one))
    steps, slots = np.array(listings, np.int64).reshape(-1, 2).T
    broker = Broker(settings, tape, first_step)
    broker.follow(TARGET_WEIGHT, steps, slots, np.full(len(steps), 1 / len(tape.symbols)), last_step)
    return broker.ledger()
