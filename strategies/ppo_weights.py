"""Trades a PPO model of target weights: on each bar, a share of equity for every symbol."""

from engine.rl.trading import TrainedPolicy


class PpoWeights(TrainedPolicy):
    algo = "ppo"
    trades = "weights"
