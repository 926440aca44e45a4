"""The multilayer perceptron."""

import itertools
import math
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from thrust_rl_ros.learn.models.base import Model, State
from thrust_rl_ros.learn.recipe import Network

_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {"tanh": torch.tanh_, "relu": torch.relu_, "elu": functional.elu_}


class Mlp(Model):
    """Linear layers with an activation between them. They start orthogonal, the last scaled by `output_gain`."""

    def __init__(self, inputs: int, outputs: int, shape: Network, output_gain: float, random: torch.Generator) -> None:
        super().__init__()
        self.input_size, self.activation = inputs, shape.activation
        sizes = [inputs, *shape.hidden, outputs]
        self.weights, self.biases = nn.ParameterList(), nn.ParameterList()
        for layer, (before, after) in enumerate(itertools.pairwise(sizes)):
            gain = math.sqrt(2) if layer < len(shape.hidden) else output_gain
            self.weights.append(nn.init.orthogonal_(torch.empty(after, before), gain, random))
            self.biases.append(torch.zeros(after))
        # For a small network, looking parameters up in a module takes longer than multiplying by them.
        self.layers: list[tuple[Tensor, Tensor]] = list(zip(self.weights, self.biases, strict=True))

    def forward(self, inputs: Tensor, state: State = None) -> tuple[Tensor, State]:
        if inputs.ndim > 2:
            # A layer's output would be a view, for which autograd copies the gradient of an activation in place.
            outputs, _ = self.forward(inputs.flatten(0, -2))
            return torch.unflatten(outputs, 0, inputs.shape[:-1]), None
        values, activate = inputs, _ACTIVATIONS[self.activation]
        for weight, bias in self.layers[:-1]:
            values = activate(functional.linear(values, weight, bias))
        return functional.linear(values, *self.layers[-1]), None

    @property
    def output_bias(self) -> Tensor:
        return self.layers[-1][1]


def mlp_weights(inputs: int, shape: Network) -> int:
    """Return at least how many weights the hidden layers and the memory have."""
    widths = [inputs, *[shape.memory_size] * (shape.memory != "none"), *shape.hidden]
    recurrent = 3 * shape.memory_size**2 * (shape.memory != "none")
    return recurrent + sum(before * after for before, after in itertools.pairwise(widths))
