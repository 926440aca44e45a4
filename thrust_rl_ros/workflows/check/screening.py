"""A quick try of many contracts for one network: a few commands in a row, without the supervisor."""

import copy
import math
from dataclasses import dataclass, replace

import mujoco
import numpy as np
import onnx

from thrust_rl_ros.contract.network import CompiledPolicy
from thrust_rl_ros.contract.spec import PolicySpec
from thrust_rl_ros.contract.state import RobotState
from thrust_rl_ros.inference.policy_runner import PolicyRunner
from thrust_rl_ros.inference.session import Backend
from thrust_rl_ros.messages.decode import JointSample
from thrust_rl_ros.sim.armature import with_trained_armature
from thrust_rl_ros.sim.model import RobotModel
from thrust_rl_ros.sim.robot import (
    COLLAPSED_SHARE,
    LONGEST_PHYSICS_STEP,
    SimulatedRobot,
    mujoco_silenced,
    steady_armature,
)
from thrust_rl_ros.sim.stance import Stance
from thrust_rl_ros.utils.errors import InputError
from thrust_rl_ros.utils.types import Array
from thrust_rl_ros.workflows.check.commands import why_not_followed

_COMMANDS = ((0.5, 0.0, 0.0), (0.4, 0.0, 0.5), (0.3, 0.3, 0.0), (0.0, 0.0, 0.0))
_SECONDS_EACH, _SECONDS_TO_SETTLE = 2.5, 1.0
_WEIGHT_OF_SHAKING = 0.3
_LARGEST_ERROR = 0.8


@dataclass(frozen=True)
class Screening:
    """How long the robot stayed up, its `error` in m/s and rad/s, and what went plainly wrong, if anything did."""

    seconds: float
    error: float
    problem: str

    @property
    def walks(self) -> bool:
        """Whether nothing went plainly wrong."""
        return not self.problem

    def __str__(self) -> str:
        return self.problem or f"walks, with an error of {self.error:.2f}"


class Screen:
    """One network on one robot with a floating base."""

    def __init__(self, network: onnx.ModelProto, robot: RobotModel, spec: PolicySpec) -> None:
        self._network, robot = network, with_trained_armature(robot, spec)
        self._robot, self._model = replace(robot, model=copy.copy(robot.model)), robot.model

    def __call__(self, spec: PolicySpec, names: list[str]) -> Screening:
        """Try a contract, for whose joints the model has these `names`."""
        runner = PolicyRunner(self._network, CompiledPolicy(self._network, spec), Backend.CPU)
        robot, joints = self._standing(spec, names), [self._robot.joint_names.index(name) for name in names]
        taken, errors = runner.tables.command, []
        follows = taken.kind == "velocity" and "command" in runner.tables.needed_by
        for command in np.clip(_COMMANDS, *taken.limits) if follows else np.tile(taken.rest, (len(_COMMANDS), 1)):
            try:
                with mujoco_silenced():
                    velocities = _hold(runner, robot, joints, command)
            except (InputError, mujoco.FatalError):  # The physics or the actions have run away.
                velocities = None
            if velocities is None:
                return Screening(robot.time, math.inf, f"falls at {robot.time:.1f} s")
            mean = velocities.mean(axis=0)
            if follows:
                errors.append(math.hypot(*(mean - command), *(_WEIGHT_OF_SHAKING * velocities.std(axis=0))))
                if len(errors) == 1 and (missed := why_not_followed(command, mean)):
                    return Screening(robot.time, errors[0], missed)
                if errors[-1] > _LARGEST_ERROR:
                    return Screening(robot.time, errors[-1], f"strays from its command by {errors[-1]:.2f}")
        return Screening(robot.time, math.sqrt(np.square(errors or [0.0]).mean()), "")

    def _standing(self, spec: PolicySpec, names: list[str]) -> SimulatedRobot:
        """A model that lacks armature would fail every contract alike, so it gets what these gains need."""
        robot = self._robot
        dofs = robot.dofs[[robot.joint_names.index(name) for name in names]]
        robot.model.dof_armature[dofs] = steady_armature(self._model, dofs, spec.kp, spec.kd, LONGEST_PHYSICS_STEP)
        start = Stance(robot, None, "", [], dict(zip(names, spec.default_position, strict=True))).data
        simulated, is_driven = SimulatedRobot(robot, start=start), np.isin(names, robot.joint_names[: robot.actuated])
        simulated.set_gains(JointSample(0, tuple(names), spec.kp * is_driven, spec.kd * is_driven, np.zeros(0)))
        return simulated


def _hold(runner: PolicyRunner, robot: SimulatedRobot, joints: list[int], command: Array) -> Array | None:
    """Return the settled velocities (steps, 3), or None after a fall."""
    period, names, velocities = runner.spec.control_dt, tuple(robot.robot.joint_names[joint] for joint in joints), []
    for _ in range(max(round(_SECONDS_EACH / period), 2)):
        (position, speed, _), body = robot.read_joints(), robot.read_body()
        imu = body.orientation, body.angular_velocity, body.linear_acceleration
        state = RobotState(position[joints], speed[joints], *imu, body.linear_velocity)
        targets = runner.apply(runner.infer(state, command), state)
        robot.command(JointSample(0, names, targets.position, targets.velocity, targets.effort))
        robot.advance(period)
        if robot.fell:
            return None
        velocities.append([*body.linear_velocity[:2], body.angular_velocity[2]])
    has_collapsed = robot.height < COLLAPSED_SHARE * robot.first_height
    return None if has_collapsed else np.array(velocities[int(_SECONDS_TO_SETTLE / period) :])
