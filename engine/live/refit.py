"""Refuses a model of another timeframe with the command that trains one for this run's market."""

import shlex
from collections.abc import Mapping

import msgspec

from engine.config import load_config
from engine.core.strategy import Strategy
from engine.errors import UserError
from engine.live.messages import REPLAY, SegmentMessage
from engine.live.plan import Plan
from engine.market.series import as_datetime
from engine.market.tape import Tape
from engine.market.timeframes import DAY, format_timeframe
from engine.rl.model_file import load_model
from engine.rl.trading import TrainedPolicy

_TRAINING_BARS = 200_000
_LONGEST_TRAINING = 5 * 365 * DAY


def refuse_unfitting_models(
    strategies: Mapping[str, Strategy], plan: Plan, segment: SegmentMessage, tape: Tape
) -> None:
    for name, policy in strategies.items():
        if not isinstance(policy, TrainedPolicy) or policy.timeframe:
            continue
        if not (problem := load_model(policy.model, policy.algo).card.misfit(tape.bar_length)):
            continue
        options = [part for override in _overrides(plan, segment, tape) for part in ("--set", override)]
        command = shlex.join(["candlebus", "train", str(plan.path), *options, "--algo", policy.algo, "--out", "FILE"])
        raise UserError(
            f"{name}: {policy.model} was {problem}; train one with `{command}`, and give FILE's full path in "
            f"--set strategies.{name}.params.model=FILE; or leave it out, as with --strategy sma_cross"
        )


def _overrides(plan: Plan, segment: SegmentMessage, tape: Tape) -> list[str]:
    """What turns the config, as it is written, into this run's market and rules."""
    typed = [one for one in plan.choices.overrides if one.lstrip().startswith(("data.", "broker.", "train."))]
    written, market = load_config(plan.path), segment.market
    if market.source == REPLAY:
        file = plan.choices.replay.resolve() if plan.choices.replay else "BARS"  # only a followed run knows its file
        # An exchange's dates choose what to download, and would cut the file.
        return [*([] if written.data.path else ["data={}"]), *typed, f"data.path={file}"]
    wanted = [f"data.timeframe={format_timeframe(tape.bar_length)}"]
    if market.symbols != written.data.symbols:
        wanted.append(f"data.symbols={msgspec.json.encode(market.symbols).decode()}")
    if market.source != (written.data.exchange or "").lower():
        wanted.append(f"data.exchange={market.source}")
        if written.data.exchange and "urls" in written.data.ccxt:
            wanted.append("data.ccxt.urls={}")
    if written.data.path:
        wanted.append("data.path=''")
    if plan.config.data.start is None and len(tape):
        reach = min(_TRAINING_BARS * tape.bar_length, _LONGEST_TRAINING)
        wanted.append(f"data.start={as_datetime(int(tape.times[-1]) - reach):%Y-%m-%d}")
    for key in sorted(written.broker.keys() - plan.broker_keys(market).keys()):  # pinned for another market
        if isinstance(value := getattr(segment.broker, key), float) and value != written.broker[key]:
            wanted.append(f"broker.{key}={value}")
    return [*wanted, *typed]
