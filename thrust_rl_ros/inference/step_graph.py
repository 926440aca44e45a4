"""The network with its history in front, as one ONNX graph that runs on buffers whose addresses never change."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
import onnx
import onnxruntime as ort
from onnx import TensorProto, helper, numpy_helper
from onnx.helper import tensor_dtype_to_np_dtype

from thrust_rl_ros.contract.network import CompiledPolicy, Tensor
from thrust_rl_ros.contract.spec import Fill
from thrust_rl_ros.inference.session import Backend, open_session
from thrust_rl_ros.utils.errors import InputError, one_line
from thrust_rl_ros.utils.types import Array

_PREFIX = "thrust_rl_ros/"
_OPSET_WITH_SCATTER = 11
IR_WITH_CONSTANT_WEIGHTS = 4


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
    model.ir_version = max(model.ir_version, IR_WITH_CONSTANT_WEIGHTS)
    if any(opset.domain in ("", "ai.onnx") and opset.version < _OPSET_WITH_SCATTER for opset in model.opset_import):
        try:
            model = onnx.version_converter.convert_version(model, _OPSET_WITH_SCATTER)
        except (RuntimeError, onnx.version_converter.ConvertError) as error:
            raise InputError(f"its opset is too old: {one_line(error)}. Export it with opset 11 or later.") from None
    return model


_WARM_UP_RUNS = 6  # Three for each binding: ONNX Runtime captures a CUDA graph after its first runs.


class BoundNetwork:
    """The network with its history and recurrent state.

    There are two sets of state buffers, and two bindings that read one set and write the other. A run
    therefore leaves the state that it read intact, and counts only once `advance` swaps the sets.
    """

    def __init__(self, graph: StepGraph, backend: Backend, frame: Array, fill: Fill) -> None:
        """`frame` is the float32 array that each run reads."""
        self._session = open_session(graph.model, backend)
        self._on_gpu = backend.device == "cuda"
        self._binds_each_run = backend is Backend.CUDA_PARTLY
        self._graph = graph
        self._fills_with_first_frame = graph.history is not None and fill == "first_frame"

        def place(array: Array) -> ort.OrtValue:
            # On the CPU the value is the array's own memory, so nothing needs copying.
            return ort.OrtValue.ortvalue_from_numpy(array, backend.device, 0)

        self._frame, self._action = frame.reshape(graph.frame.shape), zeros_of(graph.action)
        self._flat_action = self._action.reshape(-1)
        self._frame_value, self._action_value = place(self._frame), place(self._action)
        self.state_sets = [{fed.name: place(zeros_of(fed)) for fed, _ in graph.states} for _ in range(2)]
        self._runs = [self._bind(side) for side in range(2)]
        self._side = 0
        self._is_empty = False
        for _ in range(_WARM_UP_RUNS):
            self.run()
            self.advance()
        self.reset()

    def run(self) -> Array:
        """Return the network's output for the present frame, in a buffer that the next run overwrites."""
        if self._is_empty and self._graph.history is not None:
            filled = self._frame.take(self._graph.history_layout, axis=1, mode="wrap")
            self.state_sets[self._side][self._graph.history.name].update_inplace(filled)
        if self._on_gpu:
            self._frame_value.update_inplace(self._frame)
            if self._binds_each_run:
                # An input of an operator on the CPU is copied there when it is bound, and never again.
                self._runs[self._side] = self._bind(self._side)
        self._runs[self._side]()
        if self._on_gpu:
            self._action[...] = self._action_value.numpy()
        return self._flat_action

    def advance(self) -> None:
        """Keep the state that the last run produced."""
        self._side ^= 1
        self._is_empty = False

    def reset(self) -> None:
        """Forget the history and the recurrent state."""
        for fed, _ in self._graph.states:
            self.state_sets[self._side][fed.name].update_inplace(zeros_of(fed))
        self._is_empty = self._fills_with_first_frame

    def read_state(self) -> dict[str, Array]:
        """Copy the state to the host: earlier frames, newest first, and each recurrent input by its name."""
        graph, state = self._graph, {}
        for fed, _ in graph.states:
            values = self.state_sets[self._side][fed.name].numpy().flatten()
            if fed is graph.history:
                state["history"] = values[np.argsort(graph.history_layout)][graph.frame.size :]
            else:
                state[f"recurrent:{fed.name}"] = values
        return state

    def write_state(self, state: Mapping[str, Array]) -> None:
        """Take a state that `read_state` gave."""
        graph = self._graph
        for fed, _ in graph.states:
            if fed is graph.history:
                values = np.concatenate([np.zeros(graph.frame.size), state["history"]])[graph.history_layout]
            else:
                values = state[f"recurrent:{fed.name}"]
            self.state_sets[self._side][fed.name].update_inplace(values.reshape(fed.shape).astype(zeros_of(fed).dtype))
        self._is_empty = False

    def _bind(self, side: int) -> Callable[[], None]:
        binding = self._session.io_binding()
        binding.bind_ortvalue_input(self._graph.frame.name, self._frame_value)
        binding.bind_ortvalue_output(self._graph.action.name, self._action_value)
        for fed, produced in self._graph.states:
            binding.bind_ortvalue_input(fed.name, self.state_sets[side][fed.name])
            binding.bind_ortvalue_output(produced, self.state_sets[1 - side][fed.name])
        options = ort.RunOptions()
        # Without an id of its own, the first CUDA graph would replay for both bindings.
        options.add_run_config_entry("gpu_graph_id", str(side + 1))
        options.log_severity_level = 4
        # The wrapper adds only checks for WebGPU, which take a tenth as long as a humanoid's network.
        if hasattr(self._session, "_sess") and hasattr(binding, "_iobinding"):
            return partial(self._session._sess.run_with_iobinding, binding._iobinding, options)
        return partial(self._session.run_with_iobinding, binding, options)


def zeros_of(tensor: Tensor) -> Array:
    """Return an array of zeros that fits a tensor."""
    return np.zeros(tensor.shape, dtype=tensor_dtype_to_np_dtype(tensor.element_type))
