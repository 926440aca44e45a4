"""The networks: running statistics, a perceptron, and the two together as a policy."""

import itertools
import math
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from thrust_rl_ros.learn.distributed import ProcessGroup
from thrust_rl_ros.learn.recipe import Network

NORMALISED_BOUND = 10.0
_VARIANCE_FLOOR = 1e-6
_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {"tanh": torch.tanh_, "relu": torch.relu_, "elu": functional.elu_}


class Normaliser(nn.Module):
    """The mean, variance and range of all that it was shown. If `active`, it scales its input by them.

    The first `frozen` columns keep the scaling that they have.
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

    def update(self, rows: Tensor, ranks: ProcessGroup) -> None:
        """Take in the finite rows of every rank."""
        if not rows.sum().isfinite():
            rows = rows[rows.isfinite().all(dim=1)]
        centred = rows - self.mean
        sums = torch.stack([centred.sum(0), centred.square_().sum(0), torch.full_like(self.mean, len(rows))])
        first, second, counts = ranks.reduce(sums)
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
        ranks.reduce(self.low, "MIN")
        ranks.reduce(self.high, "MAX")
        self.shift[self.frozen :] = self.mean[self.frozen :]
        self.gain[self.frozen :] = (self.variance[self.frozen :] + _VARIANCE_FLOOR).rsqrt()


class Mlp(nn.Module):
    """Linear layers with an activation between them. They start orthogonal, the last scaled by `output_gain`."""

    def __init__(self, inputs: int, outputs: int, shape: Network, output_gain: float, random: torch.Generator) -> None:
        super().__init__()
        self.activation = shape.activation
        sizes = [inputs, *shape.hidden, outputs]
        self.weights, self.biases = nn.ParameterList(), nn.ParameterList()
        for layer, (before, after) in enumerate(itertools.pairwise(sizes)):
            gain = math.sqrt(2) if layer < len(shape.hidden) else output_gain
            self.weights.append(nn.init.orthogonal_(torch.empty(after, before), gain, random))
            self.biases.append(torch.zeros(after))
        # For a small network, looking parameters up in a module takes longer than multiplying by them.
        self.layers: list[tuple[Tensor, Tensor]] = list(zip(self.weights, self.biases, strict=True))

    def forward(self, values: Tensor) -> Tensor:
        activate = _ACTIVATIONS[self.activation]
        for weight, bias in self.layers[:-1]:
            values = activate(functional.linear(values, weight, bias))
        return functional.linear(values, *self.layers[-1])


class Policy(nn.Module):
    """What is exported. Of an observation it reads the first `inputs` values; the rest are privileged."""

    def __init__(self, normaliser: Normaliser, perceptron: Mlp) -> None:
        super().__init__()
        self.normaliser, self.perceptron = normaliser, perceptron
        self.inputs = perceptron.layers[0][0].shape[1]

    def forward(self, observations: Tensor) -> Tensor:
        """Return the mean action, or a score for each discrete one."""
        return self.perceptron.forward(self.inputs_of(observations))

    def inputs_of(self, observations: Tensor) -> Tensor:
        """Return what the perceptron is given."""
        return self.unprivileged(self.normaliser.forward(observations))

    def unprivileged(self, observations: Tensor) -> Tensor:
        """Return the values that the policy may read."""
        return observations if observations.shape[-1] == self.inputs else observations[..., : self.inputs]

    def on_normalised(self, observations: Tensor) -> Tensor:
        """Like `forward`, for observations that have been through the normaliser."""
        return self.perceptron.forward(self.unprivileged(observations))
