"""`--verify`: backtests each segment with the strategies and settings that the journal names."""

import threading
from contextlib import chdir, closing
from pathlib import Path

from engine.config import Config, make_strategies
from engine.errors import UserError
from engine.live.desk import Desk
from engine.live.journal import Checkpoint, Journal, Segment
from engine.live.plan import DEFAULT_CONFIG
from engine.live.recovery import Difference, Rerun


def verify(folder: Path) -> bool:
    """Print each segment's verdict. The last decides: an earlier one was closed because its code may have changed."""
    with closing(Journal(folder)) as journal:
        stored = journal.checkpoints_at_end()
        segments = journal.segments()
        if not segments:
            raise UserError(f"{journal.path} holds no bars yet")
        ends = [later.recipe.first_seq - 1 for later in segments[1:]]
        for segment, through in zip(segments, ends, strict=False):
            try:
                verdict = _identical(_compare(journal, segment, through))
            except (Difference, UserError) as difference:
                verdict = f"differs under the present code: {difference}"
            print(f"segment {segment.message.number} (closed): {verdict}")
        label = f"segment {segments[-1].message.number}: " if ends else ""
        try:
            desk = _compare(journal, segments[-1], journal.last_seq)
            _compare_accounts(desk, stored)
        except Difference as difference:
            print(f"{label}first difference: {difference}")
            return False
    print(label + _identical(desk))
    return True


def _compare(journal: Journal, segment: Segment, through: int) -> Desk:
    recipe = segment.recipe
    config_path = Path(recipe.base, "config.toml") if recipe.base else DEFAULT_CONFIG
    config = Config(strategies=recipe.strategies)
    # Strategies are also sought under the working directory, so use the run's own.
    with chdir(recipe.workdir if Path(recipe.workdir).is_dir() else "."):
        return Rerun(
            journal, segment, through, lambda: make_strategies(config_path, config), threading.Event()
        ).compared()


def _compare_accounts(desk: Desk, stored: dict[str, Checkpoint]) -> None:
    """A new segment would start from these."""
    for account in desk.accounts if desk.until > desk.first_step else ():
        if account.name not in stored:
            raise Difference(f"{account.name}: the journal's stored account is missing")
        if stored[account.name].opening != account.checkpoint().opening:
            raise Difference(f"{account.name}: the journal's stored account differs from the backtest's last state")


def _identical(desk: Desk) -> str:
    orders = sum(account.broker.account.order_count for account in desk.accounts)
    fills = sum(len(account.broker.ledger().fills) for account in desk.accounts)
    names = ", ".join(f"{account.name} (halted)" if account.halt else account.name for account in desk.accounts)
    return f"identical: {desk.until - desk.first_step:,} bars, {orders:,} orders and {fills:,} fills of {names}"
