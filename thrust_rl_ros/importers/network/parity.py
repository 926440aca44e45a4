"""Runs an imported policy and its source side by side, on a sequence that is longer than the history."""

import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort

from thrust_rl_ros.contract.network import CompiledPolicy
from thrust_rl_ros.contract.spec import PolicySpec
from thrust_rl_ros.inference.policy_runner import PolicyRunner
from thrust_rl_ros.inference.reference import TOLERANCE, as_arguments, plausible_inputs
from thrust_rl_ros.inference.session import Backend, describe_failure
from thrust_rl_ros.utils.errors import InputError
from thrust_rl_ros.utils.types import Array

STEPS_BEYOND_HISTORY = 100
_TYPES = {"tensor(float)": "float32", "tensor(double)": "float64"}

# From the observation inputs to the action. None stands for the first input.
Step = Callable[[Mapping[str | None, Array]], Array]


@dataclass(frozen=True)
class Comparison:
    """The largest difference in any action."""

    steps: int
    difference: float


class PlainNetwork:
    """An ONNX file as ONNX Runtime opens it, side files included. Inputs that are not given are zero."""

    def __init__(self, path: Path) -> None:
        options = ort.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        try:
            self._session = ort.InferenceSession(str(path), options, ["CPUExecutionProvider"])
            self._zeros = {
                each.name: np.zeros(
                    [axis if isinstance(axis, int) and axis > 0 else 1 for axis in each.shape],
                    _TYPES.get(each.type, each.type[len("tensor(") : -1]),
                )
                for each in self._session.get_inputs()
            }
        except Exception as error:  # ONNX Runtime's exceptions share no other base.
            raise _cannot_run(error) from None

    def run(self, inputs: Mapping[str, Array], outputs: Sequence[str]) -> list[Array]:
        """Return the named outputs."""
        given = {
            name: value.astype(self._zeros[name].dtype).reshape(self._zeros[name].shape)
            for name, value in inputs.items()
        }
        try:
            return list(self._session.run(outputs, self._zeros | given))
        except Exception as error:
            raise _cannot_run(error) from None

    def stepper(self, policy: CompiledPolicy | None) -> Step:
        """Return a function that carries the recurrent state. Without a policy, it gives the first output."""
        state: dict[str, Array] = {}
        recurrent = policy.ports.recurrent if policy else []
        names = [policy.ports.action.name if policy else self._session.get_outputs()[0].name]
        names += [produced.name for _, produced in recurrent]

        def step(inputs: Mapping[str | None, Array]) -> Array:
            named = {name or next(iter(self._zeros)): values for name, values in inputs.items()}
            action, *carried = self.run(named | state, names)
            state.update({fed.name: value for (fed, _), value in zip(recurrent, carried, strict=True)})
            return action

        return step


def compare(network: onnx.ModelProto, spec: PolicySpec, source: Callable[[CompiledPolicy], Step]) -> Comparison:
    """Refuse a policy that acts otherwise than its source. Both go on from the source's action."""
    policy = CompiledPolicy(network, spec)
    runner, step, tables = PolicyRunner(network, policy, Backend.CPU), source(policy), policy.tables
    generator, worst = random.Random(1), 0.0
    frames = np.zeros((tables.depth, tables.frame_size), dtype=np.float32)
    for index in range(tables.depth + STEPS_BEYOND_HISTORY):
        state, command = as_arguments(plausible_inputs(tables, generator))
        ours = runner.infer(state, command)
        frames = np.roll(frames, 1, axis=0)
        frames[: None if index == 0 and spec.history.fill == "first_frame" else 1] = runner.frame
        theirs = step({tensor.name: frames.take(columns) for tensor, columns in policy.observation_inputs})
        theirs = theirs.astype(np.float64).ravel()
        difference = np.abs(ours - theirs).max()
        if not difference <= TOLERANCE * np.abs(theirs).max(initial=1.0):
            raise InputError(
                f"at step {index} its action differs from the source's by {difference:.3g}. If the network draws "
                "random numbers, or keeps state that is no tensor, export it without them."
            )
        worst = max(worst, float(difference))
        # An action that has run away would hide every later difference.
        runner.apply(theirs if spec.action.table else theirs.clip(-3, 3), state)
    return Comparison(index + 1, worst)


def _cannot_run(error: Exception) -> InputError:
    return InputError(f"ONNX Runtime cannot run the network: {describe_failure(error)}. Check the export.")
