"""A policy in service: it takes and gives joints in the node's order, explores, and records its decisions."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from thrust_rl_ros.contract.limits import ROWS, JointLimits
from thrust_rl_ros.contract.state import RobotState
from thrust_rl_ros.inference.exploration import Exploration
from thrust_rl_ros.inference.loading import LoadedPolicy
from thrust_rl_ros.inputs.sync import SensorSync
from thrust_rl_ros.messages.step_record import StepEncoder, encode_state
from thrust_rl_ros.supervisor.parameters import PolicyParameters
from thrust_rl_ros.utils.bounds import Bounds
from thrust_rl_ros.utils.types import Array


class PolicySlot:
    """`index` counts the steps since reset, and `durations` are those of the last three."""

    def __init__(self, policy: LoadedPolicy, path: Path, sync: SensorSync, parameters: PolicyParameters) -> None:
        self.policy, self.path = policy, path
        self.runner = runner = policy.runner
        self.spec = spec = runner.spec
        margin = math.inf if "position" in parameters.guards_off else parameters.position_margin
        self.joint_limits = JointLimits(spec, sync.joints.names, margin)
        limit = np.full(runner.output_size, self.joint_limits.action)
        self.sane_outputs = Bounds(-limit, limit)
        self._gains = np.concatenate([spec.kp, spec.kd])
        self._to_own_order = None if spec.joint_names == sync.joints.names else np.argsort(self.joint_limits.order)
        self._stamp_order = np.arange(len(sync.stamps))
        self._stamp_order[1 : 1 + len(spec.joint_names)] = 1 + np.argsort(self.joint_limits.order)
        std, epsilon = parameters.exploration_std, parameters.exploration_epsilon
        self.exploration = Exploration(spec, std, epsilon) if std or epsilon else None
        stamp_counts = {source.label: len(source.stamps) for source in sync.inputs}
        self._encode = StepEncoder(
            policy.digest,
            stamp_counts,
            runner.tables.command.size,
            runner.frame.size,
            runner.output_size,
            self.exploration is not None,
        )
        self.output = self._action = np.zeros(runner.output_size)
        self._log_probability = math.nan
        self.reset()

    def reset(self) -> None:
        """Forget the history, the recurrent state and the last action."""
        self.runner.reset()
        self.index = -1
        self.durations = (0.0, 0.0, 0.0)

    def step(self, state: RobotState, velocity_command: Sequence[float], stopwatch: Callable[[], float]) -> Array:
        """Run the policy, and return its command."""
        started = stopwatch()
        if self._to_own_order is not None:
            state = self.in_own_order(state)
        self._velocity_command = velocity_command
        self.output = self._action = self.runner.infer(state, velocity_command)
        if self.exploration:
            self._action, self._log_probability = self.exploration(self.output)
        targets = self.runner.commit(self._action, state)
        self.index += 1
        self.durations = (*self.durations[1:], stopwatch() - started)
        command = np.concatenate((targets, self._gains)).reshape(ROWS, -1)
        return command if self._to_own_order is None else command[:, self.joint_limits.order]

    def in_own_order(self, state: RobotState) -> RobotState:
        """Return a state with its joints in the order of this policy's contract."""
        if self._to_own_order is None:
            return state
        position, velocity = np.array([state.joint_position, state.joint_velocity])[:, self._to_own_order]
        return replace(state, joint_position=position, joint_velocity=velocity)

    def step_record(self, share: float, stamps: Array) -> bytes:
        """Return the record of the last step. `share` is its action's share in the command."""
        decision = (self._velocity_command, self.runner.frame, self._action, self.output, self._log_probability)
        return self._encode(self.index, share, stamps[self._stamp_order], *decision)

    def state_record(self) -> bytes:
        """Return the record from which the next steps can be replayed."""
        return encode_state(self.policy.digest, {"index": np.array([self.index + 1]), **self.runner.read_state()})
