"""Writes policy files with a reference sequence, and replays that whenever one is loaded."""

import os
import random
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx

from thrust_rl_ros.contract.network import CompiledPolicy
from thrust_rl_ros.contract.observation import ObservationTables
from thrust_rl_ros.contract.policy_file import ReferenceStep, decode_policy, encode_policy, read_network
from thrust_rl_ros.contract.spec import PolicySpec
from thrust_rl_ros.contract.state import STATE_FIELDS, RobotState
from thrust_rl_ros.inference.policy_runner import PolicyRunner
from thrust_rl_ros.utils.errors import InputError, error_context, explaining_missing_extras
from thrust_rl_ros.utils.files import expand_path, write_atomically
from thrust_rl_ros.utils.types import Array
from thrust_rl_ros.utils.validation import validate

STEPS_BEYOND_HISTORY = 8
TOLERANCE = 1e-4


def plausible_inputs(tables: ObservationTables, generator: random.Random) -> dict[str, list[float]]:
    """Draw every input that a policy reads, near a robot that stands in its default pose."""
    centres = {
        "command": list(tables.command.rest),
        "joint_position": tables.spec.default_position.tolist(),
        "orientation": [0.0, 0.0, 0.0, 1.0],
        "linear_acceleration": [0.0, 0.0, 9.81],
    }
    spreads = {"joint_position": 0.1, "orientation": 0.05}
    inputs = {}
    for name in dict.fromkeys(["command", *tables.needed_by]):
        spread = spreads.get(name, 0.4)
        values = np.array(
            [centre + generator.uniform(-spread, spread) for centre in centres.get(name, [0.0] * tables.size_of(name))]
        )
        inputs[name] = (values / np.linalg.norm(values) if name == "orientation" else values).round(6).tolist()
    return inputs


def as_arguments(inputs: dict[str, list[float]]) -> tuple[RobotState, Array]:
    """Return stored inputs as the state and the command of a step."""
    extra = {name: np.array(values) for name, values in inputs.items()}
    command = extra.pop("command", np.zeros(0))
    sensors = {name: extra.pop(name, None) for name in STATE_FIELDS}
    return RobotState(**sensors, extra=extra), command


def record_reference(runner: PolicyRunner) -> list[ReferenceStep]:
    """Run a seeded sequence that is longer than the history."""
    generator, steps = random.Random(0), []
    runner.reset()
    for _ in range(runner.tables.depth + STEPS_BEYOND_HISTORY):
        inputs = plausible_inputs(runner.tables, generator)
        state, command = as_arguments(inputs)
        targets = runner.apply(runner.infer(state, command), state)
        results = {name: getattr(targets, name).tolist() for name in ("action", "position", "velocity", "effort")}
        steps.append(ReferenceStep(inputs=inputs, **results))
    runner.reset()
    return steps


def replay_reference(runner: PolicyRunner, reference: list[ReferenceStep]) -> None:
    """Refuse a runner that does not reproduce the sequence."""
    if len(reference) <= runner.tables.depth:
        raise InputError("its reference sequence is no longer than its history. Import or export the policy again.")
    runner.reset()
    for index, step in enumerate(reference):
        state, command = as_arguments(step.inputs)
        _compare(index, "action", runner.infer(state, command), step.action)
        # Going on from the recorded action keeps rounding from growing through the last-action loop.
        targets = runner.apply(np.array(step.action), state)
        for name in ("position", "velocity", "effort"):
            _compare(index, name, getattr(targets, name), getattr(step, name))
    runner.reset()


def _compare(index: int, name: str, computed: Array, stored: list[float]) -> None:
    error = np.abs(computed - stored).max(initial=0.0) if len(stored) == len(computed) else np.inf
    if not error <= TOLERANCE * np.abs(stored).max(initial=1.0):
        raise InputError(
            f"it does not reproduce its reference sequence: at step {index} the {name} is off by {error:.3g}. "
            "If the network, the contract or a term was changed after the file was written, write the file again."
        )


with explaining_missing_extras():
    from thrust_rl_ros.inference.policy_runner import PolicyRunner
    from thrust_rl_ros.inference.session import Backend


def write_policy(
    network: str | os.PathLike[str] | onnx.ModelProto, contract: Mapping[str, Any], path: str | os.PathLike[str]
) -> None:
    """Write an ONNX network and its contract (docs/formats.md) as one policy file.

    Raises ValueError, and writes nothing, if the two do not fit.
    """
    model = network if isinstance(network, onnx.ModelProto) else read_network(expand_path(network))
    with error_context("contract"):
        spec = validate(PolicySpec, dict(contract))
    write_atomically(expand_path(path), policy_bytes(model, spec))


def policy_bytes(model: onnx.ModelProto, spec: PolicySpec) -> bytes:
    """Return a policy file, with a new reference sequence."""
    runner = PolicyRunner(model, CompiledPolicy(model, spec), Backend.CPU)
    data = encode_policy(model, spec, record_reference(runner))
    # A second pass catches a network that draws random numbers, and a term that hides state.
    replay_reference(runner, decode_policy(data).reference)
    return data
