"""A trained policy as a policy file, compared with torch before it is handed out."""

import copy

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper

from thrust_rl_ros.contract.actions import ActionMap
from thrust_rl_ros.contract.frames import FrameBuilder
from thrust_rl_ros.contract.policy_file import ReferenceStep, decode_policy
from thrust_rl_ros.contract.spec import NetworkSpec, RecurrentState, Statistics
from thrust_rl_ros.inference.reference import TOLERANCE, as_arguments, policy_bytes
from thrust_rl_ros.learn.envs.factory import OBSERVATION, EnvFactory
from thrust_rl_ros.learn.envs.history import ObservationHistory
from thrust_rl_ros.learn.models.base import Policy
from thrust_rl_ros.learn.models.mlp import Mlp
from thrust_rl_ros.learn.models.normaliser import NORMALISED_BOUND, Normaliser
from thrust_rl_ros.learn.models.recurrent import Recurrent
from thrust_rl_ros.utils.types import Array

# onnx would write its own newest, which older runtimes refuse.
IR_VERSION = 8
OPSET = 17
# Where torch has each of ONNX's gates.
_GATE_ORDER = {"LSTM": (0, 3, 1, 2), "GRU": (1, 0, 2)}
# An operator that takes the last one's result, with its constants and its attributes.
_Link = tuple[str, dict[str, Array], dict[str, int]]


def export_policy(policy: Policy, factory: EnvFactory) -> bytes:
    """Return the bytes of the policy file."""
    policy = copy.deepcopy(policy).cpu()
    states = [RecurrentState(input=f"{name}_in", output=f"{name}_out") for name in _states_of(policy)]
    known = {"statistics": _statistics(policy.normaliser, factory), "network": NetworkSpec(recurrent=states)}
    spec = factory.tables.spec.model_copy(update=known)
    data = policy_bytes(_network(policy, factory), spec)
    compare_with_torch(decode_policy(data).reference, policy, factory)
    return data


def _network(policy: Policy, factory: EnvFactory) -> onnx.ModelProto:
    """The graph is a plain chain, so it is written directly: torch's exporters differ from release to release."""
    chain: list[_Link] = []
    normaliser, model, actions = policy.normaliser, policy.model, factory.actions
    if normaliser.active:
        bound = np.array(NORMALISED_BOUND, dtype=np.float32)
        chain.append(("Sub", {"shift": normaliser.shift[: policy.inputs].numpy()}, {}))
        chain.append(("Mul", {"gain": normaliser.gain[: policy.inputs].numpy()}, {}))
        chain.append(("Clip", {"least": np.asarray(-bound), "most": bound}, {}))
    if isinstance(model, Recurrent):
        chain += _memory(model)
    perceptron = model.head if isinstance(model, Recurrent) else model
    assert isinstance(perceptron, Mlp)
    for index, (weight, bias) in enumerate(perceptron.layers):
        if index:
            chain.append((perceptron.activation.capitalize(), {}, {}))
        layer = {f"weight_{index}": weight.detach().numpy(), f"bias_{index}": bias.detach().numpy()}
        chain.append(("Gemm", layer, {"transB": 1}))
    action = helper.make_tensor_value_info("action", TensorProto.FLOAT, ["batch", actions.outputs])
    if actions.scaled:
        chain += [("Mul", {"reach": actions.reach}, {}), ("Add", {"centre": actions.centre}, {})]
        chain += [("Max", {"low": actions.low}, {}), ("Min", {"high": actions.high}, {})]
    elif actions.discrete and not factory.is_robot:  # A robot's contract picks the row of its table itself.
        chain += [("ArgMax", {}, {"axis": 1, "keepdims": 0}), ("Add", {"first": np.array(actions.first)}, {})]
        action = helper.make_tensor_value_info("action", TensorProto.INT64, ["batch"])

    names = [OBSERVATION, *(f"value_{index}" for index in range(1, len(chain))), "action"]
    nodes = [
        helper.make_node(operator, [before, *constants], [after], None, None, None, None, **attributes)
        for (operator, constants, attributes), before, after in zip(chain, names, names[1:], strict=False)
    ]
    weights = [numpy_helper.from_array(value, name) for _, constants, _ in chain for name, value in constants.items()]
    observation = helper.make_tensor_value_info(OBSERVATION, TensorProto.FLOAT, ["batch", policy.inputs])
    inputs, outputs = [observation], [action]
    for node in (node for node in nodes if node.op_type in _GATE_ORDER):
        node.input.append("")  # No lengths of sequences.
        for name in _states_of(policy):
            for ends, ports, way in ((node.input, inputs, "in"), (node.output, outputs, "out")):
                ends.append(f"{name}_{way}")
                shape: list[int | str] = [1, "batch", perceptron.input_size]
                ports.append(helper.make_tensor_value_info(f"{name}_{way}", TensorProto.FLOAT, shape))
    graph = helper.make_graph(nodes, "policy", inputs, outputs, weights)
    opsets = [helper.make_opsetid("", OPSET)]
    return helper.make_model(graph, ir_version=IR_VERSION, opset_imports=opsets, producer_name="thrust_rl_ros")


def _states_of(policy: Policy) -> list[str]:
    if not isinstance(policy.model, Recurrent):
        return []
    return ["h", "c"] if isinstance(policy.model.cell, torch.nn.LSTMCell) else ["h"]


def _memory(model: Recurrent) -> list[_Link]:
    """One step of ONNX's own operator, which takes a sequence."""
    cell, operator = model.cell, type(model.cell).__name__.removesuffix("Cell")

    def reordered(values: torch.Tensor) -> Array:
        gates = np.split(values.detach().numpy(), len(_GATE_ORDER[operator]))
        return np.concatenate([gates[gate] for gate in _GATE_ORDER[operator]])[None]

    weights = {"memory_weight": reordered(cell.weight_ih), "memory_recurrence": reordered(cell.weight_hh)}
    weights["memory_bias"] = np.concatenate([reordered(cell.bias_ih), reordered(cell.bias_hh)], axis=1)
    attributes = {"hidden_size": cell.hidden_size} | ({"linear_before_reset": 1} if operator == "GRU" else {})
    return [
        ("Unsqueeze", {"time_axis": np.array([0])}, {}),
        (operator, weights, attributes),
        ("Squeeze", {"time_and_direction_axes": np.array([0, 1])}, {}),
    ]


def _statistics(normaliser: Normaliser, factory: EnvFactory) -> Statistics:
    """Each column of a frame takes the statistics of its newest place in the stacked observation."""
    index, size = factory.tables.history_index[None], factory.tables.frame_size
    newest_first = np.argsort(index, kind="stable")
    indices = newest_first[np.unique(index[newest_first] % size, return_index=True)[1]]
    statistics = (normaliser.mean, normaliser.variance.sqrt(), normaliser.low, normaliser.high)
    mean, std, low, high = (values[indices].tolist() for values in statistics)
    return Statistics(samples=int(normaliser.count), mean=mean, std=std, low=low, high=high)


@torch.no_grad()
def compare_with_torch(reference: list[ReferenceStep], policy: Policy, factory: EnvFactory) -> None:
    """Run a file's reference sequence through the trainer's history and network, and raise if they differ."""
    tables, actions = factory.tables, factory.actions
    frames, mapping = FrameBuilder(tables), ActionMap(tables.spec, len(reference[0].action))
    history = ObservationHistory(1, tables.term_sizes, tables.depth, tables.spec.history.fill)
    index, observation = history.upload(tables.history_index[None]), torch.zeros(1, len(policy.normaliser.mean))
    state = None
    for number, step in enumerate(reference):
        history.insert(torch.from_numpy(frames.build(*as_arguments(step.inputs)))[None])
        observation[:, : policy.inputs] = history.gather(index)
        computed, state = policy(observation, state)
        outputs, exported = computed.numpy(), np.array(step.action)
        if actions.discrete and not factory.is_robot:
            # Rounding may settle a tie either way, so the choice is judged by its score.
            error = outputs.max() - outputs[0, int(exported[0]) - actions.first]
        else:
            error = np.abs((actions.for_environment(outputs) if actions.scaled else outputs).ravel() - exported).max()
        if not error <= TOLERANCE * max(1.0, np.abs(outputs).max(), np.abs(exported).max()):
            raise RuntimeError(f"the export differs from torch by {error:.3g} at step {number} of its reference")
        frames.commit(*mapping.choose(exported))
