"""The base's linear velocity, from the IMU and the feet that are on the ground.

The accelerometer predicts it, and each foot measures it. A foot counts by how near it is to being the lowest, and by
how well it agrees with the prediction, so neither efforts nor contact sensors are needed. Vectors are in SI units.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from thrust_rl_ros.contract.evidence import RobotFacts
from thrust_rl_ros.contract.kinematics import apply, cross_matrices, matrices
from thrust_rl_ros.utils.types import Array

GRAVITY = 9.81
_LONGEST_STEP = 0.25
_FIRST_VARIANCE = 1.0
_DRIFT = 0.025  # The variance that a second adds, in (m/s)^2.
_FOOT_VARIANCE = 0.06
_LIFT = 0.06  # m. A foot that is this far above the lowest counts for 1 / e.
_AGREEMENT = 0.2  # m/s. A foot that is this far off counts for half.
_SUPPORT, _LEAST_SUPPORT = 0.3, 0.1  # Under the first share of its weight, a robot is taken to be leaving the ground.
_GRAVITY_TOLERANCE = 0.3


def reads_gravity(upwards: float) -> bool:
    """Return whether an accelerometer is of use, given the mean of what it reads along the world's z axis."""
    return abs(upwards / GRAVITY - 1) < _GRAVITY_TOLERANCE


class LegOdometry:
    """A Kalman filter of a robot's velocity. It keeps that in the body frame, so a jump in heading does no harm.

    For many robots at once, give every array a leading axis.
    """

    def __init__(self, robot: RobotFacts, names: Sequence[str]) -> None:
        """`names` are the joints in the order of the readings."""
        shape = (len(robot.feet), max(len(foot.chain) for foot in robot.feet))
        # A shorter leg is padded with hinges that have no axis.
        self._joints, axes, points = np.zeros(shape, dtype=np.intp), np.zeros((*shape, 3)), np.zeros((*shape, 3))
        for leg, foot in enumerate(robot.feet):
            for place, hinge in enumerate(foot.chain):
                self._joints[leg, place], axes[leg, place], points[leg, place] = (
                    names.index(hinge.joint),
                    hinge.axis,
                    hinge.point,
                )
        self.joints = np.unique(self._joints[axes.any(axis=2)])
        # A turn about a hinge is the exponential of its twist, a 4 x 4 matrix.
        self._twists = np.zeros((*shape, 4, 4))
        self._twists[..., :3, :3], self._twists[..., :3, 3] = cross_matrices(axes), np.cross(points, axes)
        self._squares = self._twists @ self._twists
        self._feet = np.array([(*foot.position, 1.0) for foot in robot.feet])[..., None]
        self._radii = np.array(robot.foot_radii or [0.0] * len(robot.feet))
        self._axes = np.concatenate([axes, np.zeros((*shape, 1))], axis=2)[..., None]
        self.reset()

    def reset(self) -> None:
        """Forget the velocity."""
        self.velocity: Array = np.zeros(3)
        self._variance: Array = np.full(1, _FIRST_VARIANCE)
        self._gyro = np.zeros(3)

    def restart(self, robots: Array) -> None:
        """Likewise, for some of many robots."""
        self.velocity[robots], self._variance[robots], self._gyro[robots] = 0.0, _FIRST_VARIANCE, 0.0

    def update(
        self, seconds: float, readings: Array, orientation: ArrayLike, gyro: ArrayLike, acceleration: Array
    ) -> Array:
        """Return the velocity at the IMU, `seconds` after the last call.

        `readings` (2, joints) are positions and velocities. `acceleration` is the accelerometer's mean since that call.
        """
        if not 0 <= seconds <= _LONGEST_STEP:
            self.reset()
            seconds = 0.0
        spin = np.array(gyro)
        up = matrices(np.reshape(orientation, (-1, 4)))[:, 2].reshape(spin.shape)
        self._predict(seconds, up, spin, acceleration)
        heights, measured = self._measure(readings, up, spin)
        errors = measured - self.velocity[..., None, :]
        surprise = np.square(errors).sum(axis=-1) / (_AGREEMENT**2 + self._variance)
        carried = (acceleration * up).sum(axis=-1, keepdims=True) / (_SUPPORT * GRAVITY)
        support = np.minimum(np.maximum(carried, _LEAST_SUPPORT), 1.0) ** 2 / _FOOT_VARIANCE
        weights = support * np.exp((heights.min(axis=-1, keepdims=True) - heights) / _LIFT) / (1 + surprise)
        self._variance = 1 / (1 / self._variance + weights.sum(axis=-1, keepdims=True))
        velocity: Array = self.velocity + self._variance * (weights[..., None, :] @ errors)[..., 0, :]
        self.velocity = velocity
        return velocity

    def _predict(self, seconds: float, up: Array, spin: Array, acceleration: Array) -> None:
        half_turn = cross_matrices((spin + self._gyro) * (seconds / 4))
        falling = GRAVITY * seconds * up
        halfway = self.velocity + acceleration * seconds - falling - apply(half_turn, self.velocity + falling)
        self.velocity, self._gyro = halfway - apply(half_turn, halfway), spin
        self._variance = self._variance + seconds * _DRIFT

    def _measure(self, readings: Array, up: Array, spin: Array) -> tuple[Array, Array]:
        """Return the height of each foot's lowest point, and the velocity (feet, 3) at which that stands still."""
        angles, speeds = readings.swapaxes(0, -2)[..., self._joints, None, None]
        turns = np.eye(4) + np.sin(angles) * self._twists + (1 - np.cos(angles)) * self._squares
        twists, axes = speeds * self._twists, speeds * self._axes
        # From the foot inwards, as three columns: its place, its velocity, and its angular velocity.
        foot = np.zeros((*turns.shape[:-3], 4, 3))
        foot[..., :1] = self._feet
        for hinge in reversed(range(turns.shape[-3])):
            foot[..., 1:2] += twists[..., hinge, :, :] @ foot[..., :1]
            foot[..., 2:] += axes[..., hinge, :, :]
            foot = turns[..., hinge, :, :] @ foot
        place, velocity, turning = foot[..., :3, 0], foot[..., :3, 1], foot[..., :3, 2]
        # A round foot, or a wheel, rolls.
        rolling = self._radii[:, None] * ((turning + spin[..., None, :]) @ cross_matrices(up))
        return apply(place, up) - self._radii, rolling - velocity + place @ cross_matrices(spin)
