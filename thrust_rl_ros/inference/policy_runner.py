"""One policy on one device: state to frame, frame to action, action to targets."""

from collections.abc import Mapping

import numpy as np
import onnx
from numpy.typing import ArrayLike

from thrust_rl_ros.contract.actions import ActionMap
from thrust_rl_ros.contract.frames import LARGEST_SQUARE, FrameBuilder
from thrust_rl_ros.contract.network import CompiledPolicy
from thrust_rl_ros.contract.state import RobotState, Targets
from thrust_rl_ros.inference.session import Backend, CudaUnavailableError, describe_failure
from thrust_rl_ros.inference.step_graph import BoundNetwork, build_step_graph
from thrust_rl_ros.utils.errors import InputError
from thrust_rl_ros.utils.types import Array


class PolicyRunner:
    """A policy on one device, with its history and recurrent state.

    A step has two halves: `infer`, which may fail and changes nothing, and `apply`, which makes it count.
    """

    def __init__(self, network: onnx.ModelProto, policy: CompiledPolicy, backend: Backend) -> None:
        self.spec = policy.spec
        self.tables = policy.tables
        self.backend = backend
        self.output_size = policy.ports.action.size
        self._frames = FrameBuilder(policy.tables)
        self._actions = ActionMap(policy.spec, self.output_size)
        self.frame = self._frames.frame
        self._thirds, self._kp, self._kd = self._actions.thirds, policy.spec.kp, policy.spec.kd
        graph = build_step_graph(network, policy)
        try:
            self.network = BoundNetwork(graph, backend, self.frame, policy.spec.history.fill)
        except CudaUnavailableError:
            raise
        except Exception as error:  # ONNX Runtime's exceptions share no other base.
            raise InputError(
                f"ONNX Runtime cannot run the network ({backend.value}): {describe_failure(error)}. "
                "Check the export, and the contract's `network` section."
            ) from None

    def infer(self, state: RobotState, command: ArrayLike) -> Array:
        """Return the network's output (outputs,). `command` is (command size,), in SI units and the body frame."""
        self._frames.build(state, command)
        output = self.network.run().astype(np.float64)
        if not output.dot(output) < LARGEST_SQUARE:
            raise InputError("the network's output is not finite. Check its inputs against those seen in training.")
        return output

    def apply(self, output: Array, state: RobotState) -> Targets:
        """Take the action that `output` stands for."""
        values, (position, velocity, effort) = self.commit(output, state), self._thirds
        return Targets(values[position], values[velocity], values[effort], self._kp, self._kd, output)

    def commit(self, output: Array, state: RobotState) -> Array:
        """Like `apply`, but return the target positions, velocities and efforts end to end (3 * joints,)."""
        action, clipped = (output, output) if self._actions.is_plain else self._actions.choose(output)
        self._frames.commit(action, clipped)
        self.network.advance()
        return self._actions.values(clipped, state.joint_position)

    def reset(self) -> None:
        """Forget the history, recurrent state, last action and the state of every term."""
        self._frames.reset()
        self._actions.reset()
        self.network.reset()

    def preview(self, state: RobotState) -> Array:
        """Return the frame of a state under the command at rest, without running the network."""
        return self._frames.build(state, self.tables.command.rest)

    def read_state(self) -> dict[str, Array]:
        """Return a copy of all that the steps so far hand to the next."""
        return {name: values.flatten() for name, values in self._host_state().items()} | self.network.read_state()

    def write_state(self, state: Mapping[str, Array]) -> None:
        """Go on from where `read_state` was called."""
        for name, values in self._host_state().items():
            values[...] = state[name].reshape(values.shape)
        self.network.write_state(state)

    def _host_state(self) -> dict[str, Array]:
        [previous_targets] = self._actions.state_arrays()
        return self._frames.named_state() | {"previous_targets": previous_targets}
