"""Running statistics of observations or returns."""

import torch
from torch import Tensor, nn

from thrust_rl_ros.learn.distributed import ProcessGroup

NORMALISED_BOUND = 10.0
_VARIANCE_FLOOR = 1e-6


class Normaliser(nn.Module):
    """The running mean, variance and range of each column. If `active`, it standardises its input by them.

    The first `frozen` columns keep the `shift` and `gain` that they have.
    """

    count: Tensor
    mean: Tensor
    variance: Tensor
    low: Tensor
    high: Tensor
    shift: Tensor
    gain: Tensor

    def __init__(self, size: int, active: bool = True) -> None:
        super().__init__()
        self.active, self.frozen = active, 0
        largest = torch.finfo(torch.float32).max
        self.register_buffer("count", torch.zeros((), dtype=torch.float64))
        for name in ("mean", "variance"):
            self.register_buffer(name, torch.zeros(size, dtype=torch.float64))
        for name, value in (("low", largest), ("high", -largest), ("shift", 0.0), ("gain", 1.0)):
            self.register_buffer(name, torch.full((size,), value))

    def forward(self, values: Tensor) -> Tensor:
        if not self.active:
            return values
        return (values - self.shift).mul_(self.gain).clamp_(-NORMALISED_BOUND, NORMALISED_BOUND)

    def update(self, rows: Tensor, group: ProcessGroup) -> None:
        """Take in the finite `rows` (samples, size) of every process."""
        if not rows.sum().isfinite():
            rows = rows[rows.isfinite().all(dim=1)]
        centred = rows - self.mean
        sums = torch.stack([centred.sum(0), centred.square_().sum(0), torch.full_like(self.mean, len(rows))])
        first, second, counts = group.reduce(sums)
        if not counts[0]:
            return
        total = self.count + counts[0]
        moved = first / total
        self.variance.copy_(((self.variance * self.count + second) / total - moved.square()).clamp_(min=0.0))
        self.mean += moved
        self.count.copy_(total)
        if len(rows):
            torch.minimum(self.low, rows.amin(0), out=self.low)
            torch.maximum(self.high, rows.amax(0), out=self.high)
        group.reduce(self.low, "MIN")
        group.reduce(self.high, "MAX")
        self.shift[self.frozen :] = self.mean[self.frozen :]
        self.gain[self.frozen :] = (self.variance[self.frozen :] + _VARIANCE_FLOOR).rsqrt()
