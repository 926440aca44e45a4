"""Reads the weights of a multilayer perceptron out of an ONNX graph, so that it can be trained further."""

from dataclasses import dataclass
from itertools import dropwhile
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import onnx
from onnx import numpy_helper

from thrust_rl_ros.utils.errors import InputError, listed
from thrust_rl_ros.utils.types import Array

if TYPE_CHECKING:  # `inspect` asks whether a network can be trained, and needs no torch.
    from thrust_rl_ros.learn.models.base import Policy
    from thrust_rl_ros.learn.models.mlp import Mlp

_ACTIVATIONS = ("Tanh", "Relu", "Elu")
_SCALINGS = ("Sub", "Mul", "Div", "Clip")
_NO_CHANGE = ("Cast", "Constant", "Flatten", "Identity", "Reshape")


@dataclass(frozen=True)
class StoredMlp:
    """A graph read as `layers((observation - shift) * gain)`. Check the result against the file's reference.

    Each layer is a weight (outputs, inputs) and a bias. `shape` has the keys of a recipe's `network` that it shows.
    """

    shape: dict[str, Any]
    shift: Array
    gain: Array
    layers: list[tuple[Array, Array]]

    @property
    def sizes(self) -> tuple[int, int]:
        """The number of inputs and of outputs."""
        return self.layers[0][0].shape[1], len(self.layers[-1][0])

    def copy_to(self, policy: "Policy") -> None:
        """Fill a policy of the same shape."""
        model, normaliser = cast("Mlp", policy.model), policy.normaliser
        targets = [normaliser.shift[: policy.inputs], normaliser.gain[: policy.inputs]]
        targets += [values for layer in model.layers for values in layer]
        sources = [self.shift, self.gain, *(values for layer in self.layers for values in layer)]
        for target, values in zip(targets, sources, strict=True):
            if values.size != target.numel():
                raise not_an_mlp("its layers do not follow each other")
            target.copy_(target.new_tensor(values).view_as(target))


def read_mlp(graph: onnx.GraphProto) -> StoredMlp:
    """Read a chain of scaling and then layers, or refuse the graph."""
    constants = {each.name: numpy_helper.to_array(each) for each in graph.initializer}
    operators = list(dict.fromkeys(node.op_type for node in graph.node))
    refusal = not_an_mlp(f"its graph has {listed(operators, 12)}")
    layers: list[tuple[Array, Array]] = []
    shift, gain, is_scaled = np.zeros(1), np.ones(1), False
    try:
        for node in graph.node:
            given = [constants[name] for name in node.input if name in constants]
            if node.op_type == "Gemm":
                is_transposed = any(each.name == "transB" and each.i for each in node.attribute)
                layers.append((given[0] if is_transposed else given[0].T, given[1]))
            elif not layers and node.op_type == "Sub":
                shift, is_scaled = shift + given[0].ravel() / gain, True
            elif not layers and node.op_type in ("Mul", "Div"):
                gain, is_scaled = gain * given[0].ravel() ** (1 if node.op_type == "Mul" else -1), True
        inputs = layers[0][0].shape[1]
        shift, gain = np.broadcast_to(shift, inputs), np.broadcast_to(gain, inputs)
    except (IndexError, ValueError):
        raise refusal from None
    activations = [name.lower() for name in _ACTIVATIONS if name in operators]
    if len(activations) > 1:
        raise refusal
    shape: dict[str, Any] = {"hidden": [len(weight) for weight, _ in layers[:-1]], "normalise": is_scaled}
    return StoredMlp(shape | ({"activation": activations[0]} if activations else {}), shift, gain, layers)


def is_plain_mlp(graph: onnx.GraphProto) -> bool:
    """Return whether a graph is nothing but what `read_mlp` reads."""
    operators = [node.op_type for node in graph.node if node.op_type not in _NO_CHANGE]
    layers = list(dropwhile(_SCALINGS.__contains__, operators))
    try:
        read_mlp(graph)
    except InputError:
        return False
    return set(layers[::2]) == {"Gemm"} and set(layers[1::2]) <= set(_ACTIVATIONS) and len(layers) % 2 == 1


def not_an_mlp(reason: str) -> InputError:
    """Return the refusal of a network that cannot be trained further."""
    return InputError(
        f"only a plain perceptron with tanh, relu or elu can be trained on, and {reason}. "
        "Use `thrust-rl improve`, which takes any network, or clone it with algorithm=bc."
    )
