"""Tells a network's recurrent state and its action from its other inputs and outputs."""

import math
import re
from collections.abc import Collection
from typing import Any

import onnx

from thrust_rl_ros.contract.network import with_known_widths
from thrust_rl_ros.importers.options import Notes

_ACTIONS = ("actions", "action", "continuous_actions", "mu", "output")
_DIRECTION = re.compile(r"(?<![a-z])(input|output|in|out|next|new|prev|last)(?![a-z])|(?<=^[hc])[0n]$|[^a-z0-9]")


def input_sizes(network: onnx.ModelProto) -> dict[str, int]:
    """Return how many values each input takes for one robot."""
    weights = {initializer.name for initializer in network.graph.initializer}
    return {value.name: _size(value) for value in network.graph.input if value.name not in weights}


def input_width(network: onnx.ModelProto) -> int:
    """Return the size of the first input."""
    return next(iter(input_sizes(network).values()), 0)


def action_width(network: onnx.ModelProto) -> int:
    """Return the size of the output that is named like an action, or else of the first."""
    outputs = {value.name: value for value in with_known_widths(network).graph.output}
    return _size(next((outputs[name] for name in _ACTIONS if name in outputs), next(iter(outputs.values()))))


def normalises(network: onnx.ModelProto) -> bool:
    """Return whether any input is shifted or scaled before it meets the first weights."""
    raw = set(input_sizes(network))
    for node in network.graph.node:
        if raw & set(node.input):
            if node.op_type in ("Sub", "Div", "Mul", "Add", "BatchNormalization"):
                return True
            if node.op_type not in ("Gemm", "MatMul", "Conv", "LSTM", "GRU", "Shape"):
                raw.update(node.output)
    return False


def network_section(
    network: onnx.ModelProto, fed: Collection[str | None], actions: int, notes: Notes
) -> dict[str, Any]:
    """Return a contract's `network`. `fed` are the inputs that terms name, with None for one that they do not."""
    inputs = {name: size for name, size in input_sizes(network).items() if name not in fed}
    outputs = {value.name: _size(value) for value in network.graph.output}
    pairs = {}
    for name in inputs:
        twins = [output for output in outputs if _stem(output) == _stem(name) != "" and output not in _ACTIONS]
        if len(twins) == 1 and len(outputs) > 1:
            pairs[name] = twins[0]
            del outputs[twins[0]]
    action = next((name for name in _ACTIONS if name in outputs), None)
    if action is None and len(outputs) > 1:
        action = next((name for name, size in outputs.items() if size == actions), next(iter(outputs)))
        notes.assume(f"The output '{action}' is the action; else give --set network.action_output=NAME.")
    left = [name for name in inputs if name not in pairs]
    if None in fed and left:
        left.remove(next((name for name in left if "obs" in name), left[0]))
    # A single number is more likely a time, and the output of its size a value estimate.
    for name in (name for name in left if inputs[name] > 1 and action is not None):
        free = [output for output in outputs if output != action and output not in pairs.values()]
        if twin := next((output for output in free if outputs[output] == inputs[name]), None):
            pairs[name] = twin
            notes.assume(f"The output '{twin}' is the state that comes back as '{name}', since they have one size.")
    recurrent = [{"input": name, "output": twin} for name, twin in pairs.items()]
    return {"action_output": action if len(network.graph.output) > 1 + len(pairs) else None, "recurrent": recurrent}


def _size(value: onnx.ValueInfoProto) -> int:
    return math.prod(max(axis.dim_value, 1) for axis in value.type.tensor_type.shape.dim)


def _stem(name: str) -> str:
    return _DIRECTION.sub("", name.lower())
