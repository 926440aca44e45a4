"""A perceptron's forward and backward pass without autograd, whose bookkeeping outlasts a small network's sums."""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from thrust_rl_ros.learn.models.mlp import Mlp

_aten = torch.ops.aten
# An operation takes twice as long to begin with a Python number.
_LOG2_E, _MINUS_ONE = torch.tensor(math.log2(math.e)), torch.tensor(-1.0)
_NARROW = 8  # With so few inputs, MKL finds the transpose of a weight's gradient in half the time.
_FEW = 2048  # Up to so many values, starting a kernel costs more than running it.
_BLOCK = 65536  # Values for each thread that stay in its cache from one kernel to the next.


def _tanh(values: Tensor) -> Tensor:
    if not values.is_cpu or values.numel() <= _FEW:
        return values.tanh_()
    # 2 sigmoid(2x) - 1 takes under half the time of torch's tanh.
    return torch.add(_MINUS_ONE, values.add_(values).sigmoid_(), alpha=2, out=values)


def _elu(values: Tensor) -> Tensor:
    if not values.is_cpu or values.numel() <= _FEW:
        return functional.elu_(values)
    # Five quick kernels take half the time of torch's one. exp(x) - 1 is never below x, so the larger is right.
    for block in torch.split(values.view(-1), _BLOCK * torch.get_num_threads()):
        torch.maximum(block, block.clamp(max=0.0).mul_(_LOG2_E).exp2_().add_(_MINUS_ONE), out=block)
    return values


class _Activation(NamedTuple):
    """Both work in place. `backward` takes a gradient and the activation's result, and is autograd's own kernel."""

    forward: Callable[[Tensor], Tensor]
    backward: Callable[[Tensor, Tensor], Tensor]


_ACTIVATIONS = {
    "tanh": _Activation(_tanh, lambda slope, result: _aten.tanh_backward.grad_input(slope, result, grad_input=slope)),
    "relu": _Activation(
        torch.relu_, lambda slope, result: _aten.threshold_backward.grad_input(slope, result, 0, grad_input=slope)
    ),
    "elu": _Activation(
        _elu, lambda slope, result: _aten.elu_backward.grad_input(slope, 1, 1, 1, True, result, grad_input=slope)
    ),
}


class Pass:
    """Some rows on their way through a network. Make it where autograd is off."""

    def __init__(self, network: Mlp, inputs: Tensor) -> None:
        self._layers, self._activation = network.layers, _ACTIVATIONS[network.activation]
        self._layer_inputs = [inputs]
        for weight, bias in self._layers[:-1]:
            self._layer_inputs.append(self._activation.forward(functional.linear(self._layer_inputs[-1], weight, bias)))
        self.outputs = functional.linear(self._layer_inputs[-1], *self._layers[-1])

    def backward(self, slope: Tensor, gradients: Mapping[Tensor, Tensor]) -> None:
        """Given a loss's derivative by `outputs`, a matrix, overwrite the gradient of each weight and bias."""
        for layer in reversed(range(len(self._layers))):
            (weight, bias), inputs = self._layers[layer], self._layer_inputs[layer]
            if inputs.shape[1] <= _NARROW:
                gradients[weight].copy_(inputs.t().mm(slope).t())
            else:
                torch.mm(slope.t(), inputs, out=gradients[weight])
            torch.sum(slope, 0, out=gradients[bias])
            if layer:
                slope = self._activation.backward(slope.mm(weight), inputs)
