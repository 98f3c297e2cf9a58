"""Trades an agent that another library trained in one of our Gymnasium envs."""

from engine.rl.trading import OutsideAgent


class GymAgent(OutsideAgent):
    pass
