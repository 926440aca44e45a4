"""One policy as the supervisor runs it."""

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from thrust_rl_ros.contract.commands import safe_command_limits
from thrust_rl_ros.contract.evidence import RobotFacts
from thrust_rl_ros.contract.limits import ROWS, JointLimits
from thrust_rl_ros.contract.state import RobotState
from thrust_rl_ros.drivers.base import Driver
from thrust_rl_ros.inference.exploration import Exploration
from thrust_rl_ros.inference.loading import LoadedPolicy
from thrust_rl_ros.inference.reference import as_arguments, plausible_inputs
from thrust_rl_ros.inputs.sync import SensorSync
from thrust_rl_ros.messages.step_record import StepEncoder, encode_state
from thrust_rl_ros.supervisor.parameters import PolicyParameters
from thrust_rl_ros.supervisor.posture import Posture
from thrust_rl_ros.supervisor.safe_command import Damping, Hold
from thrust_rl_ros.utils.bounds import Bounds
from thrust_rl_ros.utils.errors import InputError
from thrust_rl_ros.utils.types import Array

_TRIAL_STEPS = 5


class PolicySlot:
    """A loaded policy with its joint reordering, exploration and step records.

    `index` is the number of the last step since `reset`, from 0, and `output` is the network's output at that step.
    `durations` are the times that the last three steps took (s).
    """

    def __init__(
        self,
        name: str,
        policy: LoadedPolicy,
        sync: SensorSync,
        parameters: PolicyParameters,
        driver: Driver,
        replaced: "PolicySlot | None" = None,
    ) -> None:
        """What was known of the robot under a `replaced` policy holds for this one too."""
        self.name, self.path, self.digest, self.warning = name, policy.path, policy.digest, policy.warning
        self._runner = runner = policy.runner
        self.spec = spec = runner.spec
        self.tables, self.backend = runner.tables, runner.backend
        # The newest frame of the observation (frame size,). Each step overwrites it.
        self.frame = runner.frame
        margin = math.inf if "position" in parameters.guards_off else parameters.position_margin
        joints, self.simulation = sync.joints, policy.simulation
        robot_limits = replaced.joint_limits.stated if replaced else driver.robot_limits()
        limits = JointLimits(driver.fitted(spec), joints.names, margin, self.simulation, robot_limits)
        self.joint_limits: JointLimits = limits
        own = policy.robot
        self._robot: RobotFacts | None = own or (replaced._robot if replaced else None)
        self.posture = Posture(spec, limits, joints.names, self._robot, sync.imu is not None)
        self.safe = Damping(joints, limits)
        if replaced and replaced.safe.holds:
            self.safe = replaced.safe
        elif self.posture.is_fixed:
            self.safe = Hold(joints, limits, own.hold if own else None)
        self.reads_command = "command" in self.tables.needed_by
        # The tables apply the contract's own limits, so only an open end needs one here.
        self._command_limits: list[list[float]] = []
        if self.reads_command and not np.isfinite(self.tables.command.limits).all():
            self._command_limits = safe_command_limits(self.tables.command, self.simulation).T.tolist()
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

    @property
    def seconds_left(self) -> float:
        """How long its motion clip goes on, if it has one."""
        return max(self.spec.motion.frames - self.index, 0) * self.spec.control_dt if self.spec.motion else 0.0

    def reset(self) -> None:
        """Forget the history, the recurrent state and the last action."""
        self._runner.reset()
        self.index = -1
        self.durations = (0.0, 0.0, 0.0)

    def step(self, state: RobotState, command: Sequence[float], stopwatch: Callable[[], float]) -> Array:
        """Run the policy, and return its joint command (5, joints). Both sides have the joints in the node's order."""
        started = stopwatch()
        if self._to_own_order is not None:
            state = self._in_own_order(state)
        if self._command_limits:
            command = [
                min(max(value, low), high) for value, (low, high) in zip(command, self._command_limits, strict=True)
            ]
        self._command = command
        self.output = self._action = self._runner.infer(state, command)
        if self.exploration:
            self._action, self._log_probability = self.exploration(self.output)
        targets = self._runner.commit(self._action, state)
        self.index += 1
        self.durations = (*self.durations[1:], stopwatch() - started)
        joint_command = np.concatenate((targets, self._gains)).reshape(ROWS, -1)
        return joint_command if self._to_own_order is None else joint_command[:, self.joint_limits.order]

    def preview(self, state: RobotState) -> Array:
        """Return the frame that a state would give under the command at rest, without running the network."""
        return self._runner.preview(self._in_own_order(state))

    def try_out(self, stopwatch: Callable[[], float]) -> float:
        """Refuse a policy that runs away on a robot that stands, and return how long its fastest step took (s)."""
        runner, generator, durations = self._runner, random.Random(0), []
        limit = self.joint_limits.action
        for _ in range(_TRIAL_STEPS):
            state, _ = as_arguments(plausible_inputs(self.tables, generator))
            started = stopwatch()
            action = runner.apply(runner.infer(state, self.tables.command.rest), state).action
            durations.append(stopwatch() - started)
            if abs(action).max() > limit:
                raise InputError(f"its action passes the limit of {limit:g} near the default pose. Check it.")
        self.reset()
        return min(durations)

    def step_record(self, share: float, stamps: Array) -> bytes:
        """Return the record of the last step. `share` is its action's share in the joint command."""
        step = (self._command, self.frame, self._action, self.output, self._log_probability)
        return self._encode(self.index, share, stamps[self._stamp_order], *step)

    def state_record(self) -> bytes:
        """Return the record from which the next steps can be replayed."""
        return encode_state(self.digest, {"index": np.array([self.index + 1]), **self._runner.read_state()})

    def _in_own_order(self, state: RobotState) -> RobotState:
        """Return a state with its joints in the order of this policy's contract."""
        if self._to_own_order is None:
            return state
        position, velocity = np.array([state.joint_position, state.joint_velocity])[:, self._to_own_order]
        return replace(state, joint_position=position, joint_velocity=velocity)
