"""A perceptron's forward and backward pass without autograd, whose bookkeeping outlasts a small network's sums."""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from thrust_rl_ros.learn.networks import Perceptron

_aten = torch.ops.aten
_LOG2_E = math.log2(math.e)


def _tanh(values: Tensor) -> Tensor:
    if not values.is_cpu or torch.get_num_threads() > 1:
        return values.tanh_()
    # NumPy's has one thread. On an AMD processor it takes a half to a sixth of the time of torch's.
    np.tanh(array := values.numpy(), out=array)
    return values


def _elu(values: Tensor) -> Tensor:
    if not values.is_cpu:
        return functional.elu_(values)
    # Five quick kernels take half the time of torch's one. exp(x) - 1 is never below x, so the larger is right.
    below_zero = values.clamp(max=0.0).mul_(_LOG2_E).exp2_().sub_(1.0)
    return torch.maximum(values, below_zero, out=values)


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

    def __init__(self, network: Perceptron, inputs: Tensor) -> None:
        self._layers, self._activation = network.layers, _ACTIVATIONS[network.activation]
        self._layer_inputs = [inputs]
        for weight, bias in self._layers[:-1]:
            self._layer_inputs.append(self._activation.forward(functional.linear(self._layer_inputs[-1], weight, bias)))
        self.outputs = functional.linear(self._layer_inputs[-1], *self._layers[-1])

    def backward(self, slope: Tensor, gradients: Mapping[Tensor, Tensor]) -> None:
        """Given a loss's derivative by `outputs`, a matrix, overwrite the gradient of each weight and bias."""
        for layer in reversed(range(len(self._layers))):
            (weight, bias), inputs = self._layers[layer], self._layer_inputs[layer]
            torch.mm(slope.t(), inputs, out=gradients[weight])
            torch.sum(slope, 0, out=gradients[bias])
            if layer:
                slope = self._activation.backward(slope.mm(weight), inputs)
