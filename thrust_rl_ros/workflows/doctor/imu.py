"""How the IMU is mounted, and whether its three sensors agree."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np

from thrust_rl_ros.contract.kinematics import matrices
from thrust_rl_ros.contract.leg_odometry import reads_gravity
from thrust_rl_ros.messages.decode import ImuDecoder
from thrust_rl_ros.utils import rotation
from thrust_rl_ros.utils.types import Array
from thrust_rl_ros.workflows.doctor.readings import Readings

# Each is a positive turn about the body's x, y and z axis.
MOTIONS = ("Tilt the robot's right side down", "Tilt its nose down", "Turn it to its left")
_PLAIN_TURN = 0.15
_SAME_DIRECTION = math.cos(0.35)
_SAME = (0.7, 1.4)
_SQUARE = math.radians(15)  # By hand, a mounting cannot be told from a square one any better.
_UNIT_LENGTH = 0.02


def roll_pitch_yaw(matrix: Array) -> tuple[float, float, float]:
    """Return the angles of a rotation, as in URDF. At a pitch of a right angle, the yaw is 0."""
    pitch = math.asin(max(-1.0, min(-matrix[2, 0], 1.0)))
    if abs(matrix[2, 0]) > 1 - 1e-9:
        return math.atan2(-matrix[1, 2], matrix[1, 1]), pitch, 0.0
    return math.atan2(matrix[2, 1], matrix[2, 2]), pitch, math.atan2(matrix[1, 0], matrix[0, 0])


@dataclass
class ImuCheck:
    """`ask` tells the user what to do. `mounting` is known after `moved`, if the IMU is sound enough."""

    readings: Readings
    ask: Callable[[str], None]
    mounting: tuple[float, float, float] | None = None
    is_usable: bool = field(default=False, init=False)
    _order: tuple[int, ...] = (0, 1, 2, 3)

    def orientations(self) -> Array:
        """Return those that have come (samples, 4), as x, y, z, w."""
        values = self.readings.imu().values
        return values[:, self._order] if len(values) else np.zeros((0, 4))

    def at_rest(self) -> Iterator[str]:
        """Yield what the readings show by themselves."""
        values = self.readings.imu().values[-1]
        if values[4] == -1 or not abs(np.linalg.norm(values[ImuDecoder.ORIENTATION]) - 1) < _UNIT_LENGTH:
            yield "The IMU's orientation is absent, or no unit quaternion. Use the topic of an orientation filter."
            return
        self.is_usable = True
        if not reads_gravity(size := float(np.linalg.norm(self._acceleration()))):
            yield f"The accelerometer reads {size:.2g} at rest. Make the driver publish m/s^2, with gravity left in."

    def moved(self) -> Iterator[str]:
        """Have the body turned about each axis, and yield what is wrong."""
        self.ask("Hold the robot level and still.")
        self.readings.listen(3.0)
        seen = []
        for motion in MOTIONS:
            self.readings.listen()
            if not (turn := self._follow(motion)):
                yield f"The IMU's orientation did not follow when asked to '{motion.lower()}'. Check its filter."
                if motion != MOTIONS[-1]:  # Most policies do without a heading.
                    return
            seen += [turn] if turn else []
        starts, peaks, by_gyro, accelerations = map(np.array, zip(*seen, strict=True))
        ups = _directions(accelerations.reshape(-1, 3))

        def agreement(order: list[int]) -> float:
            poses = np.stack([starts, peaks], axis=1).reshape(-1, 4)[:, order]
            return float((matrices(poses)[:, 2] * ups).sum(axis=1).min())

        if agreement([1, 2, 3, 0]) > max(agreement([0, 1, 2, 3]), _SAME_DIRECTION):
            yield "The IMU's quaternion is in the order w, x, y, z. Make the driver publish x, y, z, w."
            self._order, starts, peaks = (1, 2, 3, 0), np.roll(starts, -1, axis=1), np.roll(peaks, -1, axis=1)
        elif ups.any() and agreement([0, 1, 2, 3]) < _SAME_DIRECTION:
            yield "The orientation and the accelerometer disagree on which way is up. Check their signs and frames."
        turns = np.array([_turns(start, peak[None])[0] for start, peak in zip(starts, peaks, strict=True)])
        yield from _gyro_flaws(turns, by_gyro)
        yield from self._find_mounting(_directions(turns), matrices(starts[:1])[0, 2])

    def _follow(self, motion: str) -> tuple[Array, Array, Array, Array] | None:
        """Return the orientation before a motion and at its peak, the gyro's turn, and the accelerometer at both."""
        if not len(resting := self.orientations()):
            return None
        start, at_start = resting[-1], self._acceleration()
        self.ask(f"{motion} by about 25 degrees, slowly, and back.")
        peak = self.readings.follow_motion(
            lambda: np.linalg.norm(_turns(start, self.orientations()), axis=1), _PLAIN_TURN
        )
        if peak is None:
            return None
        samples = self.readings.imu()
        is_near = np.abs(samples.times - samples.times[peak]) < 0.2
        at_peak = samples.values[is_near, ImuDecoder.LINEAR_ACCELERATION].mean(axis=0)
        by_gyro = samples.integral(samples.values[:, ImuDecoder.ANGULAR_VELOCITY], peak)
        return start, self.orientations()[peak], by_gyro, np.array([at_start, at_peak])

    def _acceleration(self) -> Array:
        mean: Array = self.readings.imu().values[:, ImuDecoder.LINEAR_ACCELERATION].mean(axis=0)
        return np.nan_to_num(mean)

    def _find_mounting(self, axes: Array, up: Array) -> Iterator[str]:
        """The rows of the mounting's matrix are the body's axes, as the IMU sees them."""
        found = np.array([*axes[:2], up])
        if np.linalg.det(found) < _SAME_DIRECTION**3 or (len(axes) > 2 and axes[2] @ up < _SAME_DIRECTION):
            yield (
                "The motions fit no mounting. Try again, from level and about one axis at a time. If this stays, "
                "the orientation is the inverse one, or its world has z downwards."
            )
            return
        left, _, right = np.linalg.svd(found)
        matrix = left @ right
        square = np.round(matrix)
        is_square = np.allclose(square @ square.T, np.eye(3)) and np.trace(square.T @ matrix) > 1 + 2 * math.cos(
            _SQUARE
        )
        roll, pitch, yaw = (
            round(angle, 4 if is_square else 2) + 0.0
            for angle in roll_pitch_yaw((square if is_square else matrix) + 0.0)
        )
        self.mounting = roll, pitch, yaw


def _turns(start: Array, orientations: Array) -> Array:
    """Return the rotation vectors (samples, 3) from one orientation to others, in the IMU's frame."""
    *axis, cosine = rotation.multiply(rotation.inverse(start.tolist()), list(orientations.T))
    vectors = np.stack(axis, axis=1) * np.where(cosine < 0, -1.0, 1.0)[:, None]
    turns: Array = _directions(vectors) * 2 * np.arctan2(np.linalg.norm(vectors, axis=1), np.abs(cosine))[:, None]
    return turns


def _directions(vectors: Array) -> Array:
    directions: Array = vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
    return directions


def _gyro_flaws(turns: Array, by_gyro: Array) -> Iterator[str]:
    ratio = float(np.median(np.linalg.norm(np.nan_to_num(by_gyro), axis=1) / np.linalg.norm(turns, axis=1)))
    if _SAME[0] < ratio / math.degrees(1) < _SAME[1]:
        yield "The gyro is in degrees a second. Make the driver publish rad/s."
    elif not _SAME[0] < ratio < _SAME[1]:
        yield f"The gyro reads {ratio:.2g} times the change in orientation. Make the driver publish rad/s."
    alike = (_directions(turns) * _directions(np.nan_to_num(by_gyro))).sum(axis=1)
    own_axes = np.array(list("xyz"))[np.abs(turns).argmax(axis=1)]
    if reversed_axes := " and ".join(sorted(own_axes[alike < -_SAME_DIRECTION])):
        yield f"The gyro has the wrong sign about the IMU's {reversed_axes}. Reverse that in the driver."
    if ratio > 0.05 and (np.abs(alike) < _SAME_DIRECTION).any():
        yield "The gyro's axes are not those of the orientation. Make the driver publish both in the IMU's own frame."
