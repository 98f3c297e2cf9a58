"""Features, a network and a reward of your own. own_policy.toml names them."""

import numpy as np
import torch
from torch import nn


def trend(bars):
    """A row for each bar, from that bar and earlier ones. Training scales each column."""
    close = bars["close"]
    return np.column_stack([np.log(close / close.rolling(50).mean()), close.pct_change().rolling(20).std()])


class ConvNet(nn.Module):
    """Maps (batch, shape.inputs) to (batch, shape.outputs)."""

    def __init__(self, shape):
        super().__init__()
        self.shape = shape
        self.over_time = nn.Sequential(nn.Conv1d(shape.columns, 8, kernel_size=3), nn.ReLU(), nn.Flatten())
        self.head = nn.Linear(8 * (shape.bars - 2) + 1, shape.outputs)

    def forward(self, observations):
        window = observations[:, :-1].reshape(-1, self.shape.bars, self.shape.columns)
        held = observations[:, -1:]
        return self.head(torch.cat([self.over_time(window.transpose(1, 2)), held], dim=1))


def fee_averse(step):
    """The change in log equity, with each fee counted twice, so that the policy trades less."""
    return step.log_return - step.fee / step.equity
