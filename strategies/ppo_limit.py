"""Trades a PPO model: on each bar, a limit order for the whole account at close × e^θ, or nothing."""

from engine.rl.trading import TrainedPolicy


class PpoLimit(TrainedPolicy):
    algo = "ppo"
    trades = "limit"
