"""What `improve` may change about a policy, and the network and contract that result. The weights stay as they are."""

from dataclasses import dataclass
from itertools import count

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from thrust_rl_ros.contract.network import CompiledPolicy, Tensor
from thrust_rl_ros.contract.observation import ObservationTables
from thrust_rl_ros.contract.spec import PolicySpec, each
from thrust_rl_ros.inference.step_graph import IR_WITH_CONSTANT_WEIGHTS
from thrust_rl_ros.utils.types import Array
from thrust_rl_ros.utils.validation import validate
from thrust_rl_ros.workflows.improve.stored_array import StoredArray
from thrust_rl_ros.workflows.improve.trim import Trim

Layers = list[tuple[StoredArray, StoredArray]]


@dataclass(frozen=True)
class Adaptation:
    """Per-joint arrays follow the contract.

    `gains` are factors on kp and kd. `zeros` come off the positions that the network reads and go onto its targets, and
    `offsets` go onto its targets alone. `residual` is a tanh layer and a linear one, from `residual_columns` of the
    newest frame to a change of the action.
    """

    gains: StoredArray
    zeros: StoredArray
    offsets: StoredArray
    trim: Trim
    residual: Layers | None = None


def residual_columns(policy: CompiledPolicy) -> Array:
    """Return the columns of the newest frame that the network's main input has."""
    index = _main_input(policy)[1]
    newest: Array = index[index < policy.tables.frame_size]
    return newest


def adapted(
    network: onnx.ModelProto, policy: CompiledPolicy, adaptation: Adaptation
) -> tuple[onnx.ModelProto, PolicySpec]:
    """Return the network, between the layers that adapt it, and its contract."""
    graph, tables = _Graph(network), policy.tables
    given = {tensor.name: graph.as_row(tensor) for tensor, _ in policy.observation_inputs}
    main, main_index = _main_input(policy)
    shift = -adaptation.zeros @ _frame_map(tables, "joint_position")
    trim, by_command = adaptation.trim, _frame_map(tables, "command")
    features = None
    if trim.weights is not None:
        # Every frame of the history gets the trim of the newest command.
        places = np.flatnonzero(
            (main_index < tables.frame_size) & np.any(by_command[:, main_index % tables.frame_size], 0)
        )
        (weights, bias), second = trim.layers
        first = np.linalg.pinv(by_command[:, main_index[places]]) @ weights, bias
        features = graph.layer(graph.layer(graph.columns(given[main.name], places), first, "Relu"), second, "Relu")
    for tensor, index in policy.observation_inputs:
        columns = index % tables.frame_size
        change: str | Array = shift[None, columns]
        if features and trim.weights is not None:
            change = graph.layer(features, (trim.weights @ by_command[:, columns], shift[columns]))
        if features or shift[columns].any():
            graph.replace_input(tensor, graph.add("Add", [given[tensor.name], change]))
    if adaptation.residual:
        newest = graph.columns(given[main.name], np.flatnonzero(main_index < tables.frame_size))
        hidden, last = adaptation.residual
        graph.add_to_output(policy.ports.action, graph.layer(graph.layer(newest, hidden, "Tanh"), last))
    return graph.finished(), _contract(policy.spec, adaptation)


def _main_input(policy: CompiledPolicy) -> tuple[Tensor, Array]:
    """Return the input with the most of the newest command, and then of the newest frame."""
    tables = policy.tables
    is_command = np.abs(_frame_map(tables, "command")).sum(axis=0) > 0

    def newest(index: Array) -> tuple[int, int]:
        columns = index[index < tables.frame_size]
        return is_command[columns].sum(), len(columns)

    return max(policy.observation_inputs, key=lambda pair: newest(pair[1]))


def _frame_map(tables: ObservationTables, signal: str) -> Array:
    """Return how a change of each value of a signal changes each column of the frame."""
    slot = tables.slots[signal]
    scaled: Array = (np.arange(slot.start, slot.stop)[:, None] == tables.gather) * tables.scale
    return scaled


def _contract(spec: PolicySpec, adaptation: Adaptation) -> PolicySpec:
    """Standing and damping stay as they were, since only walking has been tried with the new gains."""
    driven = spec.joint_indices(spec.action_joints)
    takes_position = np.array([mode == "position" for mode in spec.action_modes.values()])
    offset = np.where(takes_position, spec.default_position[driven], 0.0)
    if spec.action.offset is not None:
        offset = np.array(each(spec.action.offset, len(driven), "action.offset"))
    offset = offset + takes_position * (adaptation.zeros + adaptation.offsets)[driven]
    changes = {
        "kp": spec.kp * adaptation.gains,
        "kd": spec.kd * adaptation.gains,
        "action": spec.action.model_copy(update={"offset": offset.tolist()}),
        "stand": spec.stand or spec.default_pose,
        "damping_kd": spec.damping_kd or (spec.kd.tolist() if spec.kd[driven].all() else None),
    }
    return validate(PolicySpec, dict(spec) | changes)


class _Graph:
    """A copy of a network, with new nodes before and after its own. The new values are float rows (1, size)."""

    def __init__(self, network: onnx.ModelProto) -> None:
        self._model = onnx.ModelProto()
        self._model.CopyFrom(network)
        self._model.ir_version = max(network.ir_version, IR_WITH_CONSTANT_WEIGHTS)
        del self._model.metadata_props[:]  # An exporter's own gains there would now be wrong.
        # A network that was adapted before has more nodes, so its names stay apart.
        self._names = (f"improve_{len(network.graph.node)}/{number}" for number in count())
        self._before: list[onnx.NodeProto] = []
        self._after: list[onnx.NodeProto] = []
        self._nodes = self._before

    def add(self, operator: str, inputs: list[str | Array], output: str = "", **attributes: int) -> str:
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        output = output or next(self._names)
        self._nodes.append(helper.make_node(operator, names, [output], **attributes))  # type: ignore[arg-type]
        return output

    def layer(self, row: str, layer: tuple[Array, Array], activation: str = "") -> str:
        value = self.add("Gemm", [row, *layer])
        return self.add(activation, [value]) if activation else value

    def columns(self, row: str, places: Array) -> str:
        return self.add("Gather", [row, places], axis=1)

    def as_row(self, tensor: Tensor) -> str:
        value = tensor.name
        if tensor.shape != (1, tensor.size):
            value = self.add("Reshape", [value, np.array([1, tensor.size])])
        return value if tensor.element_type == TensorProto.FLOAT else self.add("Cast", [value], to=TensorProto.FLOAT)

    def replace_input(self, tensor: Tensor, row: str) -> None:
        _rename(self._model.graph, tensor.name, self._like(tensor, row))

    def add_to_output(self, tensor: Tensor, row: str) -> None:
        _rename(self._model.graph, tensor.name, own := next(self._names))
        self._nodes = self._after
        self.add("Add", [own, self._like(tensor, row)], tensor.name)

    def finished(self) -> onnx.ModelProto:
        graph = self._model.graph
        nodes = [*self._before, *graph.node, *self._after]
        del graph.node[:]
        graph.node.extend(nodes)
        return self._model

    def _like(self, tensor: Tensor, row: str) -> str:
        if tensor.shape != (1, tensor.size):
            row = self.add("Reshape", [row, np.array(tensor.shape)])
        return row if tensor.element_type == TensorProto.FLOAT else self.add("Cast", [row], to=tensor.element_type)

    def _constant(self, values: Array) -> str:
        typed = values.astype(np.float32 if values.dtype.kind == "f" else np.int64)
        self._model.graph.initializer.append(numpy_helper.from_array(typed, name := next(self._names)))
        return name


def _rename(graph: onnx.GraphProto, old: str, new: str) -> None:
    """Rename a value in the nodes of a graph, and of the graphs in them."""
    for node in graph.node:
        for names in (node.input, node.output):
            names[:] = [new if name == old else name for name in names]
        for attribute in node.attribute:
            for inner in (attribute.g, *attribute.graphs):
                _rename(inner, old, new)
