"""Wraps a network as `(frame, history, recurrent state) -> (action, history, recurrent state)`."""

from dataclasses import dataclass

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from thrust_rl_ros.contract.compiled import CompiledPolicy
from thrust_rl_ros.contract.network import Tensor
from thrust_rl_ros.contract.state import Array
from thrust_rl_ros.errors import InputError, one_line

_PREFIX = "thrust_rl_ros/"
_OPSET_WITH_SCATTER = 11
_IR_WITH_CONSTANT_WEIGHTS = 4


@dataclass(frozen=True)
class StepGraph:
    """A serialised graph and its ports. `states` pairs each carried input with the output that renews it.

    `history_layout` has `age * frame size + column` for each place in the history.
    """

    model: bytes
    frame: Tensor
    action: Tensor
    history: Tensor | None
    history_layout: Array
    states: list[tuple[Tensor, str]]


def build_step_graph(network: onnx.ModelProto, policy: CompiledPolicy) -> StepGraph:
    """Put the history in front of the network, so that it never leaves the device."""
    model = _copy_with_recent_opset(network)
    graph, size, depth = model.graph, policy.tables.frame_size, policy.tables.depth
    front: list[onnx.NodeProto] = []

    def add(operator: str, inputs: list[str | Array], output: str, **attributes: int) -> str:
        names = [value if isinstance(value, str) else f"{_PREFIX}{len(front)}.{i}" for i, value in enumerate(inputs)]
        for name, value in zip(names, inputs, strict=True):
            if not isinstance(value, str):
                graph.initializer.append(numpy_helper.from_array(value.astype(np.int64), name))
        front.append(helper.make_node(operator, names, [output], **attributes))  # type: ignore[arg-type]
        return output

    frame = Tensor(_PREFIX + "frame", (1, size), TensorProto.FLOAT)
    states = [(fed, produced.name) for fed, produced in policy.ports.recurrent]
    history, window = None, frame.name
    layout = _history_layout(policy)
    place_of = np.argsort(layout)
    if depth > 1:
        # The places of age 0 are left for the coming frame. Concat would read better, but on CUDA it
        # uploads its arguments from reused host memory, which a replayed graph cannot trust.
        history = Tensor(_PREFIX + "history", (1, depth * size), TensorProto.FLOAT)
        window = add("ScatterElements", [history.name, place_of[None, :size], frame.name], _PREFIX + "window", axis=1)
        aged = place_of[None, layout - size]
        states.append((history, add("GatherElements", [window, aged], _PREFIX + "next_history", axis=1)))

    for tensor, index in policy.observation_inputs:
        value = window
        if not np.array_equal(index, layout):
            value = add("GatherElements", [value, place_of[None, index]], f"{_PREFIX}stacked/{tensor.name}", axis=1)
        if tensor.shape != (1, len(index)):
            value = add("Reshape", [value, np.array(tensor.shape)], f"{_PREFIX}shaped/{tensor.name}")
        # ONNX Runtime removes a cast that changes nothing.
        add("Cast", [value], tensor.name, to=tensor.element_type)

    nodes = [*front, *graph.node]
    del graph.node[:], graph.input[:], graph.output[:], graph.value_info[:], model.metadata_props[:]
    graph.node.extend(nodes)
    action = policy.ports.action
    graph.input.extend(_declare(tensor, tensor.name) for tensor in (frame, *(fed for fed, _ in states)))
    graph.output.extend([_declare(action, action.name), *(_declare(fed, name) for fed, name in states)])
    return StepGraph(model.SerializeToString(), frame, action, history, layout, states)


def _history_layout(policy: CompiledPolicy) -> Array:
    """Return `age * frame size + column` for each place. An input that reads all needs no gather in its own order."""
    by_age = np.arange(policy.tables.depth * policy.tables.frame_size)
    if policy.tables.depth > 1:
        for _, index in policy.observation_inputs:
            if np.array_equal(np.sort(index), by_age):
                return index
    return by_age


def _declare(tensor: Tensor, name: str) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, tensor.element_type, tensor.shape)


def _copy_with_recent_opset(network: onnx.ModelProto) -> onnx.ModelProto:
    model = onnx.ModelProto()
    model.CopyFrom(network)
    model.ir_version = max(model.ir_version, _IR_WITH_CONSTANT_WEIGHTS)
    if any(opset.domain in ("", "ai.onnx") and opset.version < _OPSET_WITH_SCATTER for opset in model.opset_import):
        try:
            model = onnx.version_converter.convert_version(model, _OPSET_WITH_SCATTER)
        except (RuntimeError, onnx.version_converter.ConvertError) as error:
            raise InputError(f"its opset is too old: {one_line(error)}. Export it with opset 11 or later.") from None
    return model
