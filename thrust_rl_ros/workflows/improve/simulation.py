"""A policy on many plausible robots at once, without the supervisor."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import onnx

from thrust_rl_ros.contract.actions import ActionMap
from thrust_rl_ros.contract.evidence import RobotFacts
from thrust_rl_ros.contract.frames import FrameBuilder
from thrust_rl_ros.contract.leg_odometry import LegOdometry
from thrust_rl_ros.contract.network import CompiledPolicy
from thrust_rl_ros.contract.spec import PolicySpec
from thrust_rl_ros.inference.many_networks import ManyNetworks
from thrust_rl_ros.sim.batched_robots import BatchedRobots
from thrust_rl_ros.sim.model import RobotModel
from thrust_rl_ros.sim.physics import Physics
from thrust_rl_ros.utils.types import Array
from thrust_rl_ros.workflows.improve.holds import SECONDS_TO_SETTLE, Holds

HOLD_SECONDS = 2.5
STEPS_PER_UPDATE = 50  # Of the residual, in fine-tuning.

Policy = tuple[onnx.ModelProto, PolicySpec]


@dataclass(frozen=True)
class Simulation:
    """What all runs share. With `legs`, the robot has no odometry, and its velocity is estimated from those.

    `on_step` is called in each control period.
    """

    robot: RobotModel
    legs: RobotFacts | None
    threads: int
    on_step: Callable[[], None] = lambda: None
    physics_dt: float = 0.004


class Loop:
    """Each robot has its own `physics`, and may have its own `offsets` (robots, joints) on the position targets.

    `velocity` (robots, 3) is the true one or, `as_recorded`, what a recording would show. `joint_speed` is the root
    mean square over the last call of `hold`.
    """

    def __init__(
        self,
        simulation: Simulation,
        policy: Policy,
        physics: Sequence[Physics],
        offsets: Array | float = 0.0,
        as_recorded: bool = False,
    ) -> None:
        (network, spec), count = policy, len(physics)
        compiled = CompiledPolicy(network, spec)
        self.period, self.everyone = spec.control_dt, np.arange(count)
        self.robots = BatchedRobots(simulation.robot, spec, physics, simulation.physics_dt, simulation.threads)
        self._networks = ManyNetworks(network, compiled, count)
        self._frames = FrameBuilder(compiled.tables, count)
        self._actions = ActionMap(spec, compiled.ports.action.size, count)
        self._offsets, self._as_recorded, self._on_step = offsets, as_recorded, simulation.on_step
        self._legs, self.joint_speed = None, 0.0
        if simulation.legs and (as_recorded or "linear_velocity" in compiled.tables.needed_by):
            self._legs = LegOdometry(simulation.legs, spec.joint_names)
        self._sense()

    def observe(self, commands: Array) -> Array:
        """Return the frames (robots, frame size) of the coming step."""
        return self._frames.build(self._state, commands)

    def act(self, residual: Array | float = 0.0, robots: Array | None = None) -> Array:
        """Step these robots, or all, on the last frames. Return which fell. Those start anew."""
        self._on_step()
        robots = self.everyone if robots is None else robots
        outputs = np.nan_to_num(self._networks.run(self._frames.frame, robots) + residual, nan=1e6).clip(-1e6, 1e6)
        action, clipped = self._actions.choose(outputs)
        self._frames.commit(action, clipped)
        targets = self._actions.values(clipped, self._state.joint_position)
        targets[:, : targets.shape[1] // 3] += self._offsets
        fell = self.robots.step(targets, robots)
        if len(fallen := np.flatnonzero(fell)):
            for part in (self.robots, self._networks, self._frames, self._actions):
                part.reset(fallen)
            if self._legs:
                self._legs.restart(fallen)
        self._sense()
        return fell

    def hold(self, commands: Array) -> Holds:
        """Give each robot its commands (robots, holds, 3) in turn."""
        velocities, squares = np.zeros(commands.shape), 0.0
        steps, settling = round(HOLD_SECONDS / self.period), round(SECONDS_TO_SETTLE / self.period)
        for command, mean in zip(commands.swapaxes(0, 1), velocities.swapaxes(0, 1), strict=True):
            for step in range(steps):
                self.observe(command)
                mean[self.act()] = np.nan
                squares += np.square(np.asarray(self._state.joint_velocity)).mean() / (steps * commands.shape[1])
                mean += (step >= settling) * self.velocity / (steps - settling)
        self.joint_speed = math.sqrt(squares)
        return Holds(commands, velocities)

    def _sense(self) -> None:
        self._state = state = self.robots.read()
        linear, spin = np.asarray(state.linear_velocity), np.asarray(state.angular_velocity)
        if self._legs:
            readings = np.stack([np.asarray(state.joint_position), np.asarray(state.joint_velocity)], axis=1)
            imu = np.asarray(state.orientation), spin, np.asarray(state.linear_acceleration)
            state.linear_velocity = estimate = self._legs.update(self.period, readings, *imu)
            linear = estimate if self._as_recorded else linear
        self.velocity = np.column_stack([linear[:, :2], spin[:, 2]])
