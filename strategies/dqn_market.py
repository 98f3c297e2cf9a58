"""Trades a DQN model: on each bar, a market order to buy or to sell, or nothing."""

from engine.rl.trading import TrainedPolicy


class DqnMarket(TrainedPolicy):
    algo = "dqn"
    trades = "market"
