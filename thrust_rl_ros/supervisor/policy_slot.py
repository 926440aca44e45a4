"""One policy as the supervisor runs it."""

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from thrust_rl_ros.contract.commands import safe_command_limits
from thrust_rl_ros.contract.evidence import RobotFacts
from thrust_rl_ros.contract.joint_union import Described, with_joints_of
from thrust_rl_ros.contract.limits import KP, POSITION, ROWS, JointLimits
from thrust_rl_ros.contract.state import RobotState
from thrust_rl_ros.drivers.base import Driver
from thrust_rl_ros.inference.exploration import Exploration
from thrust_rl_ros.inference.loading import LoadedPolicy
from thrust_rl_ros.inference.reference import as_arguments, plausible_inputs
from thrust_rl_ros.inputs.sync import SensorSync
from thrust_rl_ros.messages.step_record import StepEncoder, encode_state
from thrust_rl_ros.supervisor.driving import Span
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
        *,
        others: Sequence[Described] = (),
        first: "PolicySlot | None" = None,
        replaced: "PolicySlot | None" = None,
        gets_up: bool = False,
    ) -> None:
        """It holds the joints that only the `others` have. What the `first` knows of the robot holds for it too.

        So do the limits of a `replaced` policy. One that `gets_up` may lie in any way.
        """
        self.name, self.path, self.digest, self.warning = name, policy.path, policy.digest, policy.warning
        self.cause = ""  # Why it last became the active policy.
        self._runner = runner = policy.runner
        self.spec = spec = runner.spec
        self.tables, self.backend = runner.tables, runner.backend
        # The newest frame of the observation (frame size,). Each step overwrites it.
        self.frame = runner.frame
        margin = math.inf if "position" in parameters.guards_off else parameters.position_margin
        joints, self.simulation = sync.joints, policy.simulation
        self.whole_spec, record = with_joints_of(Described(driver.fitted(spec), self.simulation), others)
        robot_limits = replaced.joint_limits.stated if replaced else driver.robot_limits()
        limits = JointLimits(self.whole_spec, joints.names, margin, record, robot_limits)
        self.joint_limits: JointLimits = limits
        own, known = record.robot if record else None, replaced or first
        self._robot: RobotFacts | None = own or (known._robot if known else None)
        self.posture = Posture(self.whole_spec, limits, joints.names, self._robot, sync.imu is not None, gets_up)
        self.safe = Damping(joints, limits)
        if known and known.safe.holds:
            self.safe = known.safe
        elif self.posture.is_fixed:
            self.safe = Hold(joints, limits, own.hold if own else None)
        command, reads_command = self.tables.command, "command" in self.tables.needed_by
        self.takes_goal = reads_command and command.kind == "pose"
        self.can_halt = reads_command and not self.takes_goal  # At rest, its command asks for nothing.
        low, high = safe_command_limits(command, self.simulation).tolist()
        self.spans = dict(zip(command.names, map(Span, low, command.rest, high), strict=True)) if self.can_halt else {}
        # The tables apply the contract's own limits, so only an open end needs one here.
        self._is_command_open = self.can_halt and not np.isfinite(command.limits).all()
        limit = np.full(runner.output_size, self.joint_limits.action)
        self.sane_outputs = Bounds(-limit, limit)
        self._gains = np.concatenate([spec.kp, spec.kd])
        columns = np.array([joints.names.index(joint) for joint in spec.joint_names])
        self._columns = None if spec.joint_names == joints.names else columns
        self._held = np.zeros((ROWS, len(joints.names)))
        self._held[POSITION], self._held[KP:] = self.whole_spec.default_position[limits.order], (limits.kp, limits.kd)
        self._stamp_order = np.concatenate([[0], 1 + columns, np.arange(1 + len(joints.names), len(sync.stamps))])
        std, epsilon = parameters.exploration_std, parameters.exploration_epsilon
        self.exploration = Exploration(spec, std, epsilon) if std or epsilon else None
        stamp_counts = {source.label: len(source.stamps) for source in sync.inputs} | {joints.label: len(columns)}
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

    @property
    def seconds_run(self) -> float:
        """How long it has run since its reset."""
        return (self.index + 1) * self.spec.control_dt

    def reset(self) -> None:
        """Forget the history, the recurrent state and the last action."""
        self._runner.reset()
        self.index = -1
        self.durations = (0.0, 0.0, 0.0)

    def step(self, state: RobotState, command: Sequence[float], stopwatch: Callable[[], float]) -> Array:
        """Run the policy, and return its joint command (5, joints). Both sides have the joints in the node's order."""
        started = stopwatch()
        if self._columns is not None:
            state = self._in_own_order(state)
        if self._is_command_open:
            spans = zip(command, self.spans.values(), strict=True)
            command = [min(max(value, span.low), span.high) for value, span in spans]
        self._command = command
        self.output = self._action = self._runner.infer(state, command)
        if self.exploration:
            self._action, self._log_probability = self.exploration(self.output)
        targets = self._runner.commit(self._action, state)
        self.index += 1
        self.durations = (*self.durations[1:], stopwatch() - started)
        joint_command = np.concatenate((targets, self._gains)).reshape(ROWS, -1)
        if self._columns is None:
            return joint_command
        whole = self._held.copy()
        whole[:, self._columns] = joint_command
        return whole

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
        if self._columns is None:
            return state
        position, velocity = np.array([state.joint_position, state.joint_velocity])[:, self._columns]
        return replace(state, joint_position=position, joint_velocity=velocity)
