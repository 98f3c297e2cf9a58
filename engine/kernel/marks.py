"""What the account is worth, and what it may still buy."""

from collections.abc import Sequence

from engine.kernel.state import Account, Holding


def mark(account: Account, holdings: Sequence[Holding], at_open: bool) -> float:
    """Value the positions at this timestamp's opens or closes, and return the equity.

    A symbol with no bar now keeps its last close.
    """
    net = gross = 0.0
    for holding in holdings:
        price = holding.bar.open if at_open and holding.step == account.step else holding.bar.close
        holding.mark = holding.path_start = price
        holding.arrived = 0.0
        value = worth(holding.position, price)
        net += value
        gross += abs(value)
    account.net = net
    account.gross = gross
    account.target_equity = account.cash + net
    return account.target_equity


def worth(position: float, price: float) -> float:
    return position * price


def equity_at(account: Account, holding: Holding, quote: float) -> float:
    """Equity with one symbol at `quote` and the others at their marks."""
    return account.cash + account.net + worth(holding.position, quote - holding.mark)


def buying_power(account: Account, holding: Holding, quote: float) -> float:
    """How far gross exposure may grow, with one symbol at `quote`."""
    net = account.net + worth(holding.position, quote - holding.mark)
    gross = account.gross + worth(abs(holding.position), quote - holding.mark)
    # Grouped so that it is exactly the cash when nothing can be borrowed.
    return account.leverage * account.cash + (account.leverage * net - gross)


def note_ambiguity(account: Account) -> None:
    """Count this timestamp as one whose outcome hung on the unknown order of its prices."""
    if account.ambiguous_step != account.step:
        account.ambiguous_step = account.step
        account.ambiguous_bars += 1
