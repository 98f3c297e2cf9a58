"""`--verify`: backtests each segment with the strategies and settings that the journal names."""

import threading
from collections.abc import Mapping
from contextlib import ExitStack, chdir, closing
from pathlib import Path

from msgspec.structs import replace

from engine.errors import UserError
from engine.live.accounts import Account, Maker, strategy_makers
from engine.live.journal import Checkpoint, Journal, Segment, Start
from engine.live.plan import DEFAULT_CONFIG
from engine.live.recovery import Difference, Replay
from engine.terminal import printable, show


def verify(folder: Path) -> bool:
    """Print each segment's verdict. The last decides: an earlier one was closed because its code may have changed."""
    with closing(Journal(folder)) as journal:
        stored = journal.checkpoints()
        if not (segments := journal.segments()):
            raise UserError(f"{journal.path} holds no bars yet")
        *closed, last = segments
        for segment, later in zip(closed, segments[1:], strict=True):
            try:
                lines = _verdict(journal, segment, later.recipe.first_seq - 1, None)
            except (Difference, UserError) as difference:
                lines = [f"differs under the present code and rules, and is kept as it was: {difference}"]
            _show(f"segment {segment.message.number} (closed): ", lines)
        label = f"segment {last.message.number}: " if closed else ""
        try:
            _show(label, _verdict(journal, last, journal.last_seq, stored))
        except Difference as difference:
            lines = [f"first difference: {difference}"]
            if all(start.kept_ms == journal.last_ms() for start in last.recipe.starts.values()):
                lines.append("An earlier release traded this. The next start keeps it as it was, in a closed segment.")
            _show(label, lines)
            return False
    return True


def _show(label: str, lines: list[str]) -> None:
    show(label + "\n".join(map(printable, lines)))


def _verdict(journal: Journal, segment: Segment, through: int, stored: Mapping[str, Checkpoint] | None) -> list[str]:
    recipe = segment.recipe
    accounts, remarks = [], []
    # Strategies are also sought under the working directory, so use the run's own.
    with chdir(recipe.workdir if Path(recipe.workdir).is_dir() else "."), ExitStack() as stack:
        replay = Replay(journal, segment.message, journal.tape(segment, through), through, threading.Event(), stack)
        for name, make in strategy_makers(recipe.strategies, Path(recipe.base or DEFAULT_CONFIG.parent)).items():
            account, remark = _compared(replay, name, make, recipe.starts[name])
            accounts.append(account)
            remarks += [remark] if remark else []
            if stored is not None and account.last_ms > max(account.start.after_ms, account.start.kept_ms):
                _compare_stored(account, stored.get(name))
    bars = max(account.until - account.first_step for account in accounts)
    orders = sum(account.broker.account.order_count for account in accounts)
    fills = sum(account.fills for account in accounts)
    names = ", ".join(f"{account.name} (halted)" if account.halt else account.name for account in accounts)
    verdict = "identical, given the fills that are kept" if remarks else "identical"
    return [f"{verdict}: {bars:,} bars, {orders:,} orders and {fills:,} fills of {names}", *remarks]


def _compared(replay: Replay, name: str, make: Maker, start: Start) -> tuple[Account, str]:
    """The account, and a remark if it is reproduced only with the fills that other rules gave it."""
    try:
        return replay.compared(name, make, replace(start, keeps_fills=False)), ""
    except Difference as difference:
        if start.kept_ms <= start.after_ms:
            raise
        otherwise = difference
    account = replay.compared(name, make, replace(start, keeps_fills=True))
    through = replay.segment.market.time_text(start.kept_ms)
    return account, (
        f"{name} traded under version 0.1's rules through the bar of {through}, and that part is kept as it was. "
        f"Today's rules would have filled otherwise: {otherwise}"
    )


def _compare_stored(account: Account, stored: Checkpoint | None) -> None:
    """A new segment would start from it."""
    if stored is None:
        raise Difference(f"{account.name}: the journal's stored account is missing")
    if stored != replace(account.checkpoint(), checksum=stored.checksum):
        raise Difference(f"{account.name}: the journal's stored account differs from the backtest's last state")
