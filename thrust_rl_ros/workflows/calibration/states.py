"""Between a robot's sensors and MuJoCo's state. The base's height is that at which it touches the ground."""

import copy

import mujoco
import numpy as np

from thrust_rl_ros.sim.model import IMU_SITE, RobotModel
from thrust_rl_ros.sim.physics import Physics
from thrust_rl_ros.utils import rotation
from thrust_rl_ros.utils.errors import InputError
from thrust_rl_ros.utils.types import Array

_FAR = 10.0


class States:
    """A state is `qpos` followed by `qvel`, and the public arrays are columns of it.

    `standing_height` is the base's height in the keyframe's pose, on the ground.
    """

    def __init__(self, robot: RobotModel) -> None:
        self._model = model = copy.copy(robot.model)
        self._data = robot.posed()
        self._rest = np.concatenate([self._data.qpos, np.zeros(model.nv)])
        self.positions = np.array([model.joint(name).qposadr[0] for name in robot.joint_names])
        self.speeds = model.nq + np.array([model.joint(name).dofadr[0] for name in robot.joint_names])
        self.floats = robot.base is not None
        self.height = self.attitude = self.linear = self.angular = np.zeros(0, dtype=int)
        if not self.floats:
            return
        free = model.body_jntadr[robot.base]
        self.height, self.attitude = np.split(model.jnt_qposadr[free] + np.array([2, 4, 5, 6, 3]), [1])
        self.linear, self.angular = model.nq + model.jnt_dofadr[free] + np.arange(6).reshape(2, 3)
        self._imu = model.site(IMU_SITE).pos
        solid = (model.geom_contype | model.geom_conaffinity).astype(bool)
        solid[np.concatenate([model.pair_geom1, model.pair_geom2])] = True
        ground = np.flatnonzero(solid & (model.body_weldid[model.geom_bodyid] == 0))
        parts = np.flatnonzero(solid & (model.body_rootid[model.geom_bodyid] == robot.base))
        self._pairs = [(part, floor) for part in parts for floor in ground]
        if not (self._gaps(self._rest) < _FAR).any():
            raise InputError("no part of the robot can touch the ground. Give it feet that collide, and a plane.")
        self.standing_height = self._height(self._rest)

    def rise(self, states: Array, physics: Physics) -> Array:
        """Return how much higher these measured states stand if the encoders have the zeros of `physics`."""
        self._model.qpos0[:] = physics.fields["qpos0"]
        return np.array([[-self._gaps(state).min()] * len(self.height) for state in states] if self.floats else 0.0)

    def measured(self, sensors: dict[str, Array]) -> Array:
        """Return a state for each of a short run of samples."""
        states = np.tile(self._rest, (len(sensors["joint_position"]), 1))
        states[:, self.positions], states[:, self.speeds] = sensors["joint_position"], sensors["joint_velocity"]
        if not self.floats:
            return states
        attitude, spin = sensors["orientation"], sensors["angular_velocity"]
        # A quaternion and its negative are one rotation, but cannot be averaged.
        attitude = attitude / np.copysign(np.linalg.norm(attitude, axis=1), attitude @ attitude[0])[:, None]
        states[:, self.attitude], states[:, self.angular] = attitude, spin
        for state in states:
            state[self.height] = self._height(state)
        if "linear_velocity" in sensors:
            states[:, self.linear] = _rotated(attitude, sensors["linear_velocity"] - np.cross(spin, self._imu))
        return states

    def depth(self, states: Array) -> float:
        """Return how far the lowest part is typically sunk into the ground."""
        return max(0.0, -float(np.median([self._gaps(state).min() for state in states]))) if self.floats else 0.0

    def sensed(self, states: Array) -> dict[str, Array]:
        """Return what the sensors would read, by clip and sample."""
        sensors = {"joint_position": states[..., self.positions], "joint_velocity": states[..., self.speeds]}
        if self.floats:
            attitude, spin = states[..., self.attitude], states[..., self.angular]
            velocity = _rotated(attitude * [-1, -1, -1, 1], states[..., self.linear]) + np.cross(spin, self._imu)
            sensors |= {"orientation": attitude, "angular_velocity": spin, "linear_velocity": velocity}
        return sensors

    def _gaps(self, state: Array) -> Array:
        """Return each part's distance from the ground."""
        model, data = self._model, self._data
        data.qpos[:] = state[: model.nq]
        mujoco.mj_kinematics(model, data)
        return np.array([mujoco.mj_geomDistance(model, data, *pair, _FAR, None) for pair in self._pairs])

    def _height(self, state: Array) -> float:
        return float(state[self.height[0]] - self._gaps(state).min())


def _rotated(attitude: Array, vectors: Array) -> Array:
    return np.stack(rotation.rotate(list(attitude.T), list(vectors.T))).T
