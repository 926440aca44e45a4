"""A network's inputs and outputs, matched to the contract."""

import math
from dataclasses import dataclass

import onnx

from thrust_rl_ros.contract.actions import ActionMap
from thrust_rl_ros.contract.observation import MAX_VALUES, ObservationTables
from thrust_rl_ros.contract.spec import PolicySpec
from thrust_rl_ros.utils.errors import InputError, MisfitError, did_you_mean
from thrust_rl_ros.utils.types import Array
from thrust_rl_ros.utils.validation import require_unique


@dataclass(frozen=True)
class Tensor:
    """An input or output for one robot: axes without a fixed length count as 1."""

    name: str
    shape: tuple[int, ...]
    element_type: int

    @property
    def size(self) -> int:
        """The number of values."""
        return math.prod(self.shape)


class NetworkPorts:
    """Which tensor of a network plays which part."""

    def __init__(self, model: onnx.ModelProto, spec: PolicySpec) -> None:
        weights = {initializer.name for initializer in model.graph.initializer}
        self._inputs = {value.name: value for value in model.graph.input if value.name not in weights}
        self._outputs = {value.name: value for value in with_known_widths(model).graph.output}
        require_unique((state.input for state in spec.network.recurrent), "network.recurrent")
        require_unique((state.output for state in spec.network.recurrent), "network.recurrent")
        self.recurrent = [
            (_claim(self._inputs, state.input, "input"), _claim(self._outputs, state.output, "output"))
            for state in spec.network.recurrent
        ]
        for fed, produced in self.recurrent:
            # Exporters often leave the axes of a state output without a length, so only the type is compared.
            if fed.element_type != produced.element_type:
                raise InputError(
                    f"'{produced.name}' cannot feed '{fed.name}': types differ. Correct network.recurrent."
                )
        self.action = _claim(self._outputs, spec.network.action_output, "output", "network.action_output")

    def observation_inputs(self, tables: ObservationTables) -> list[tuple[Tensor, Array]]:
        """Pair every remaining input with its history index."""
        free, pairs = dict(self._inputs), []
        for name, index in sorted(tables.history_index.items(), key=lambda item: item[0] is None):
            tensor = _claim(free, name, "input", "network.recurrent or a term's `input`")
            if tensor.size != len(index):
                sizes = ", ".join(
                    f"{term.label} {size} x {len(tables.spec.history.ages_of(term))}"
                    for term, size in zip(tables.spec.observation, tables.term_sizes, strict=True)
                    if term.input == name
                )
                raise MisfitError(
                    f"the contract does not fit its network: input '{tensor.name}' takes {tensor.size} values, "
                    f"but the terms give {len(index)} ({sizes}). Correct the terms or their history.",
                    "observation",
                )
            pairs.append((tensor, index))
        if free:
            raise InputError(
                f"the contract does not fit its network: nothing feeds input '{next(iter(free))}'. "
                "Name it in network.recurrent or in a term's `input`."
            )
        return pairs


def with_known_widths(model: onnx.ModelProto) -> onnx.ModelProto:
    """Some exporters give an output's last axis a name and no length. That follows from the weights."""
    if all(axis.dim_value for value in model.graph.output for axis in value.type.tensor_type.shape.dim[-1:]):
        return model
    try:
        return onnx.shape_inference.infer_shapes(model)
    except onnx.shape_inference.InferenceError:
        return model


def _claim(free: dict[str, onnx.ValueInfoProto], name: str | None, kind: str, field: str = "") -> Tensor:
    if name is None:
        if len(free) != 1:
            raise InputError(
                f"the contract does not fit its network: one {kind} should be left, but there are "
                f"{len(free)} ({', '.join(free)}). Say what each is with {field}."
            )
        [name] = free
    if name not in free:
        raise InputError(
            f"the contract does not fit its network, which has no {kind} '{name}'. {did_you_mean(name, free)}"
        )
    declared = free.pop(name).type.tensor_type
    tensor = Tensor(name, tuple(max(axis.dim_value, 1) for axis in declared.shape.dim), declared.elem_type)
    if not tensor.element_type or not declared.HasField("shape") or tensor.size > MAX_VALUES:
        raise InputError(f"{kind} '{name}' must be a tensor of known shape and at most {MAX_VALUES} values.")
    return tensor


class CompiledPolicy:
    """Every table of a policy. Building it proves that the contract fits the network."""

    def __init__(self, network: onnx.ModelProto, spec: PolicySpec) -> None:
        self.spec = spec
        self.ports = NetworkPorts(network, spec)
        actions = ActionMap(spec, self.ports.action.size)
        also_needed = (
            [("joint_position", "action.low_pass" if spec.action.low_pass else "action.mode")]
            if actions.reads_position
            else []
        )
        self.tables = ObservationTables(spec, actions.size, also_needed)
        self.observation_inputs = self.ports.observation_inputs(self.tables)
