"""The yardstick: what the `buy_and_hold` strategy makes on the same bars, through the same broker."""

from collections import defaultdict

import numpy as np

from engine.core.broker import Broker
from engine.core.ledger import Ledger
from engine.core.settings import BrokerSettings
from engine.kernel.state import TARGET_WEIGHT
from engine.market.tape import Tape

_VISITS_WORTH_COMPILING = 40_000  # each listing visits every symbol


def hold(tape: Tape, settings: BrokerSettings, first_step: int, last_step: int) -> Ledger:
    """Buy an equal weight of each symbol after its first bar. Only the timestamps that can fill are visited."""
    listings = defaultdict(list)
    for slot, (series, row) in enumerate(zip(tape.series, tape.rows_before(first_step), strict=True)):
        if row < len(series):
            listings[int(tape.times.searchsorted(series.times[row]))].append(slot)
    broker = Broker(settings, tape)
    weight = 1 / len(broker.lanes)
    if len(listings) * len(broker.lanes) > _VISITS_WORTH_COMPILING and last_step == len(tape) - 1:
        from engine.compiled.targets import follow_targets

        steps, slots = np.array([(step, slot) for step in sorted(listings) for slot in listings[step]]).T.copy()
        broker.turn_to(first_step - 1)
        return follow_targets(broker, TARGET_WEIGHT, steps, slots, np.full(len(steps), weight))
    step = first_step
    while step <= last_step:
        broker.match(broker.turn_to(step))
        for slot in listings.pop(step, ()):
            broker.target(broker.lanes[slot], TARGET_WEIGHT, weight)
        broker.match_close()
        step = step + 1 if broker.open_count or broker.account.borrowed else min(listings, default=last_step + 1)
    broker.turn_to(last_step)
    return broker.ledger(first_step, settings.cash, {})
