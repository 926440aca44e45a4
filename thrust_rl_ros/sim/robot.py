"""A simulated robot with a motor driver: PD at the physics rate, delayed commands and noisy sensors."""

import copy
import math
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import mujoco
import numpy as np

from thrust_rl_ros.messages.decode import JointSample
from thrust_rl_ros.sim.model import IMU_SENSORS, IMU_SITE, RobotModel
from thrust_rl_ros.sim.stance import starting_state
from thrust_rl_ros.utils import rotation
from thrust_rl_ros.utils.errors import InputError
from thrust_rl_ros.utils.types import Array

# PD torque is held over a physics step, which stiff or strongly damped joints bear only if it is short.
LONGEST_PHYSICS_STEP = 0.002
FALLEN_TILT = math.radians(60)
FALLEN_HEIGHT_SHARE = 0.35
COLLAPSED_SHARE = 0.5  # Of its height. A robot may crouch lower on its way, but not end there.
_SHARE_THAT_PUSHES, _USUAL_TORQUE = 0.02, 50.0
_GAINS = 3  # The row of kp in the servo table.


class UnstableError(InputError):
    """The physics has diverged."""


@dataclass(frozen=True)
class Noise:
    """Standard deviations of white sensor noise, in SI units."""

    joint_position: float = 0.0
    joint_velocity: float = 0.0
    orientation: float = 0.0
    angular_velocity: float = 0.0
    linear_velocity: float = 0.0


@dataclass(frozen=True)
class BodyReading:
    """The floating base, measured at the IMU and along the base's axes.

    `position` (3,) is in the world (m), and `orientation` is x, y, z, w. The other three are (3,), in SI units.
    """

    position: Array
    orientation: Array
    angular_velocity: Array
    linear_acceleration: Array
    linear_velocity: Array


class SimulatedRobot:
    """One robot in MuJoCo, with its motors and sensors.

    Holds still at its start until it has gains and a first command. Joints without gains are limp.

    `height` is that of its centre of mass above where it last touched the ground, and `first_height` that when it
    first did. Both are 0 until then. The base's origin may be anywhere, and the ground at any level.
    """

    def __init__(
        self,
        robot: RobotModel,
        keyframe: str = "",
        delay: float = 0.0,
        noise: Noise | None = None,
        seed: int = 0,
        timeout: float = math.inf,
        start: Any = None,
    ) -> None:
        """`delay` adds to the model's own. After `timeout` without a command, the joints are only damped.

        `start` is an MjData to run on, in place of the `starting_state`.
        """
        self.robot = robot
        self.model = model = copy.copy(robot.model) if robot.base is None else robot.model
        model.opt.timestep = min(model.opt.timestep, LONGEST_PHYSICS_STEP)
        self.data = starting_state(robot, keyframe) if start is None else start
        self._start_data, self._awaits_push, self._deaf_until = copy.copy(self.data), False, 0.0
        self.time = 0.0
        self.is_held = True
        self.fell = False
        self.height = self.first_height = 0.0
        self._ground_level: float | None = None
        self.fallen_tilt = FALLEN_TILT
        self._delay, self._timeout = robot.delay + delay, timeout
        self._commanded_at = 0.0
        self._noise = noise or Noise()
        self._random = np.random.default_rng(seed)
        self._joints = {name: index for index, name in enumerate(robot.joint_names)}
        self._qpos = np.array([model.joint(name).qposadr[0] for name in robot.joint_names])
        self._dofs = robot.dofs
        speeds = robot.source.velocity_limits
        self._top_speeds = np.array([speeds.get(name, math.inf) for name in robot.joint_names]) if speeds else None
        # Rows: position, velocity, effort, kp, kd.
        self._servo = np.zeros((5, len(self._joints)))
        self._servo[0] = self.data.qpos[self._qpos]
        self._in_flight: deque[tuple[float, int, list[int], list[Array]]] = deque()
        self._rows_set: set[int] = set()
        if robot.base is not None:
            self._imu = [self.data.sensor(name).data for name in IMU_SENSORS]
            self._imu_position = self.data.site(IMU_SITE).xpos
            self._base_position, self._base_axes = self.data.xpos[robot.base], self.data.xmat[robot.base]
            self._is_own_geom = model.body_rootid[model.geom_bodyid] == robot.base
            self._start, self._start_axes = self._base_position.copy(), self._base_axes.copy()

    @property
    def position_targets(self) -> Array:
        """A copy of those that the motors now have."""
        return np.array(self._servo[0])

    def command(self, targets: JointSample) -> None:
        """Send targets on their way. An empty array leaves those targets as they are."""
        self._send(0, targets.names, [targets.position, targets.velocity, targets.effort])

    def set_gains(self, gains: JointSample) -> None:
        """Send gains on their way: kp as the position, kd as the velocity."""
        self._send(_GAINS, gains.names, [gains.position, gains.velocity])

    def reset(self, deaf_seconds: float = 0.0) -> None:
        """Go back to the start, and hold still there until a command pushes a joint, after `deaf_seconds`."""
        time = self.data.time
        mujoco.mj_copyData(self.data, self.model, self._start_data)
        self.data.time, self.fell, self._deaf_until = time, False, time + deaf_seconds
        self.is_held = self._awaits_push = True
        self.height, self.first_height, self._ground_level = 0.0, 0.0, None

    def advance(self, duration: float) -> None:
        """Let `duration` seconds pass."""
        model, data, step = self.model, self.data, self.model.opt.timestep
        self.time += duration
        position, velocity, effort, kp, kd = self._servo
        while data.time < self.time - step / 2:
            self._deliver(data.time + step / 2)
            if self.is_held:
                data.time += step
                continue
            torque = -kd * data.qvel[self._dofs]
            if data.time - self._commanded_at <= self._timeout:
                torque = kp * (position - data.qpos[self._qpos]) + kd * (velocity - data.qvel[self._dofs]) + effort
            if self._top_speeds is not None:  # A motor cannot drive its joint any faster.
                torque *= np.sign(torque) * data.qvel[self._dofs] < self._top_speeds
            data.qfrc_applied[self._dofs] = self._delivered(torque, kp)
            before = data.time
            mujoco.mj_step(model, data)
            if data.time <= before or data.warning[mujoco.mjtWarning.mjWARN_BADQACC].number:
                raise UnstableError("the simulation became unstable. Shorten the model's timestep, or lower the gains.")
        if not self.is_held:
            mujoco.mj_forward(model, data)
            if self.robot.base is not None:
                self._measure_height()
                sank = self.height < FALLEN_HEIGHT_SHARE * self.first_height
                self.fell |= bool(sank or self._base_axes[8] < math.cos(self.fallen_tilt))

    def read_joints(self) -> tuple[Array, Array, Array]:
        """Return position, velocity and torque, each (joints,) and in SI units."""
        return (
            self._noisy(self.data.qpos[self._qpos], self._noise.joint_position),
            self._noisy(self.data.qvel[self._dofs], self._noise.joint_velocity),
            self.data.qfrc_applied[self._dofs],
        )

    def read_body(self) -> BodyReading:
        """Return what the IMU and the odometry measure. Only for a robot with a floating base."""
        quaternion, gyro, acceleration, velocity = self._imu
        orientation = quaternion[[1, 2, 3, 0]]
        if self.is_held:
            acceleration = -self.model.opt.gravity @ self._base_axes.reshape(3, 3)
        if self._noise.orientation:
            error = rotation.from_roll_pitch_yaw(*self._random.normal(0.0, self._noise.orientation, 3))
            orientation = np.array(rotation.multiply(orientation.tolist(), error))
        return BodyReading(
            self._imu_position.copy(),
            orientation,
            self._noisy(gyro, self._noise.angular_velocity),
            acceleration.copy(),
            self._noisy(velocity, self._noise.linear_velocity),
        )

    def read_heights(self, points: Array) -> Array:
        """Return how far a floating base is above the ground at `points` (points, 2) of its level frame."""
        heights: Array = self.robot.ground.scan(points, self._base_position[None], self._imu[0][None, [1, 2, 3, 0]])[0]
        return heights

    def distance(self) -> float:
        """Return how far the base has come in the direction that it first faced."""
        if self.robot.base is None:
            return 0.0
        heading = math.atan2(self._start_axes[3], self._start_axes[0])
        return float((self._base_position - self._start)[:2] @ (math.cos(heading), math.sin(heading)))

    def _measure_height(self) -> None:
        contacts = self.data.contact
        is_own = self._is_own_geom[contacts.geom]
        if len(levels := contacts.pos[is_own[:, 0] != is_own[:, 1], 2]):
            self._ground_level = float(levels.min())
        if self._ground_level is not None:
            self.height = float(self.data.subtree_com[self.robot.base, 2]) - self._ground_level
            self.first_height = self.first_height or self.height

    def _delivered(self, torque: Array, kp: Array) -> Array:
        """Return what the motors give of the torque that the servos ask for."""
        limits = self.robot.torque_limits
        delivered: Array = self.robot.motor_strength * np.minimum(np.maximum(torque, -limits), limits)
        return delivered

    def _send(self, first_row: int, names: tuple[str, ...], rows: list[Array]) -> None:
        if unknown := [name for name in names if name not in self._joints]:
            self.robot.require_joints(unknown)
        if first_row == _GAINS:
            self.robot.require_actuators([names[joint] for row in rows for joint in np.flatnonzero(row)])
        if not all(np.isfinite(row).all() for row in rows):
            raise InputError("a value is not finite. Check its publisher.")
        self._in_flight.append((self.time + self._delay, first_row, [self._joints[name] for name in names], rows))

    def _deliver(self, now: float) -> None:
        while self._in_flight and self._in_flight[0][0] <= now:
            _, first_row, joints, rows = self._in_flight.popleft()
            for index, row in enumerate(rows, first_row):
                if len(row):
                    self._servo[index, joints] = row
            if first_row != _GAINS:
                self._commanded_at = now
            elif self.robot.base is None:
                self._steady_the_servos()
            self._rows_set.add(first_row)
            # A node that has stopped the robot goes on damping it, under which it would fall again at once.
            self._awaits_push = self._awaits_push and not (now > self._deaf_until and self._is_pushed())
            self.is_held = len(self._rows_set) < 2 or self._awaits_push

    def _steady_the_servos(self) -> None:
        """An arm's gains may be too high for a torque that is held over a step."""
        step, (kp, kd) = self.model.opt.timestep, self._servo[_GAINS:]
        self.model.dof_armature[self._dofs] = steady_armature(self.robot.model, self._dofs, kp, kd, step)

    def _is_pushed(self) -> bool:
        position, velocity, effort, kp, kd = self._servo
        torque = kp * (position - self.data.qpos[self._qpos]) + kd * velocity + effort
        return bool((np.abs(torque) > _SHARE_THAT_PUSHES * np.minimum(self.robot.torque_limits, _USUAL_TORQUE)).any())

    def _noisy(self, values: Array, deviation: float) -> Array:
        return values + self._random.normal(0.0, deviation, len(values)) if deviation else values.copy()


def steady_armature(model: Any, dofs: Array, kp: Array, kd: Array, step: float) -> Array:
    """Return the joints' armature with what an implicit step would add, where they are too light for their gains."""
    lacking = np.maximum(step * (kd + step * kp) - 1 / model.dof_invweight0[dofs], 0.0)
    armature: Array = model.dof_armature[dofs] + lacking
    return armature


@contextmanager
def mujoco_silenced() -> Iterator[None]:
    """MuJoCo would also report an unstable run in a log file in the working directory."""
    before = mujoco.get_mju_user_warning()
    mujoco.set_mju_user_warning(lambda message: None)
    try:
        yield
    finally:
        mujoco.set_mju_user_warning(before)
