"""One segment's accounts, on the tape that they share."""

from collections.abc import Iterator, Mapping
from itertools import count

from engine.core.bus import Bars, timestamps
from engine.core.strategy import Strategy
from engine.core.trader import Trader
from engine.live import tapes
from engine.live.account import Account
from engine.live.journal import Segment
from engine.live.messages import BarMessage, HaltMessage, Message, Outcome
from engine.market.tape import Tape


class Desk:
    def __init__(self, segment: Segment, tape: Tape, strategies: Mapping[str, Strategy]) -> None:
        self.segment = segment
        self.tape = tape
        self.first_step = self.until = segment.recipe.first_step  # the steps before `until` are done
        settings, openings = segment.message.broker, segment.recipe.openings
        self.accounts = [
            Account(name, Trader(strategy, tape, settings, self.first_step, opening=openings.get(name)))
            for name, strategy in strategies.items()
        ]
        self.seqs: Iterator[int] = count(1)
        self.halts_told: set[str] = set()
        for account in self.accounts:
            account.start()

    @property
    def last_ms(self) -> int | None:
        return tapes.time_ms(self.tape, self.until - 1) if self.until else None

    def extend(self, later: Tape) -> None:
        tapes.append(self.tape, later)
        for account in self.accounts:
            account.take_bars()

    def waiting_bars(self) -> Iterator[Bars]:
        return timestamps(self.tape, self.until)

    def trade(self, bars: Bars, late: bool) -> list[Message]:
        """Trade the next timestamp, whose bars these are, and tell all that happened."""
        told: list[Message] = [*bar_messages(bars, self.seqs, tapes.time_ms(self.tape, self.until), False, late)]
        told += self.step(late)
        return told

    def step(self, late: bool) -> list[Outcome]:
        time_ms = tapes.time_ms(self.tape, self.until)
        self.until += 1
        told = []
        for account in self.accounts:
            account.advance(self.until)
            told += account.report(self.seqs, time_ms, late)
        return told

    def new_halts(self) -> list[HaltMessage]:
        told = []
        for account in self.accounts:
            if account.halt and account.name not in self.halts_told:
                self.halts_told.add(account.name)
                told.append(HaltMessage(next(self.seqs), account.name, account.halt.bars, account.halt.error))
        return told


def bar_messages(bars: Bars, seqs: Iterator[int], time_ms: int, warmup: bool, late: bool) -> list[BarMessage]:
    last = bars[-1]
    return [
        BarMessage(
            next(seqs),
            time_ms,
            bar.symbol,
            bar.open,
            bar.high,
            bar.low,
            bar.close,
            bar.volume,
            warmup,
            late,
            bar is last,
        )
        for bar in bars
    ]
