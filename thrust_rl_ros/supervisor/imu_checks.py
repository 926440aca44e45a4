"""Finds an IMU whose readings are sound in themselves, and wrong for this robot."""

import math
from collections.abc import Sequence

import numpy as np

from thrust_rl_ros.contract.legs import Legs
from thrust_rl_ros.inputs.sensors import Fault, ImuInput
from thrust_rl_ros.supervisor.gyro_check import GyroCheck
from thrust_rl_ros.utils import rotation
from thrust_rl_ros.utils.types import Array

_SECONDS_BETWEEN_SAMPLES = 0.018
_SECONDS_TO_RESTART = 1.0
_SAMPLES_AVERAGED = 5
_FEWEST_MEANS, _MOST_SAMPLES = 5, 500
_TELLING_TILT = 0.012  # The standard deviation of the tilt that the legs tell of (rad).
_LEAST_CORRELATION = 0.9
_GAINS = (0.6, 1.6)
_LARGEST_YAW = 0.5
_GRAVITY = (8.5, 11.0)
_SAME_DIRECTION, _OTHER_DIRECTION = 0.15, 0.35


class ImuChecks:
    """The guard against a wrong IMU. A finding lasts until the IMU's driver starts again, or turns contradict it."""

    def __init__(self, imu: ImuInput) -> None:
        self._imu = imu
        self.has_gyro = {"orientation", "angular_velocity"} <= imu.fields.keys()
        self.gyro = GyroCheck()
        self._noted_at = -math.inf
        self._standing_up: list[Array] = []
        self._yaw_fault: Fault | None = None
        self.fault: Fault | None = None

    def note_sample(self, now: float, position_on_feet: Array | None) -> None:
        """Renew `fault`. `position_on_feet` are the joints of a robot whose legs carry it into its stand pose."""
        imu, pause = self._imu, self._imu.arrived - self._noted_at
        if 0 <= pause < _SECONDS_BETWEEN_SAMPLES:
            return
        self._noted_at, gyro = imu.arrived, imu.take_mean_gyro()
        if not 0 <= pause < _SECONDS_TO_RESTART:
            self.gyro.forget()
            self._yaw_fault = None
        if imu.problem(now) or pause > imu.timeout or not math.isfinite(sum(gyro)):
            self.gyro.interrupt()
            return
        if self.has_gyro:
            self.gyro.note(imu.arrived, imu.orientation(), gyro)
        if position_on_feet is not None and len(self._standing_up) < _MOST_SAMPLES:
            self._standing_up.append(np.concatenate([imu.up(), position_on_feet]))
        self.fault = Fault("imu", f"imu/data: {finding}") if (finding := self.gyro.finding) else self._yaw_fault

    def judge_standing_up(self, legs: Legs | None) -> None:
        """Compare the tilts of the IMU with those that the legs told of. A slope adds the same to all of them."""
        samples, self._standing_up = self._standing_up, []
        count = len(samples) // _SAMPLES_AVERAGED
        if legs is None or count < _FEWEST_MEANS:
            return
        means = np.reshape(samples[: count * _SAMPLES_AVERAGED], (count, _SAMPLES_AVERAGED, -1)).mean(axis=1)
        # As complex numbers, their ratio has the IMU's yaw as its angle.
        by_legs, by_imu = (up[:, :2] @ (1, 1j) for up in (legs.ground_normals(means[:, 3:]), means))
        if by_legs.std() < _TELLING_TILT:
            return
        ratio = np.vdot(by_legs - by_legs.mean(), by_imu) / (count * by_legs.var())
        is_same_motion = abs(ratio) * by_legs.std() > _LEAST_CORRELATION * by_imu.std()
        if is_same_motion and _GAINS[0] < abs(ratio) < _GAINS[1] and abs(yaw := -np.angle(ratio)) > _LARGEST_YAW:
            message = f"imu/data: by the legs' motion, the IMU is turned about the vertical. Add {yaw:.1f} to imu_yaw"
            self.fault = self._yaw_fault = Fault("imu", message, f"{math.degrees(yaw):.0f} degrees")

    def swapped_order(self) -> Fault | None:
        """Judge a robot at rest, whose accelerometer says which way is up."""
        (w, x, y, z), acceleration = self._imu.as_published()
        if not _GRAVITY[0] < math.hypot(*acceleration) < _GRAVITY[1]:
            return None
        if (
            _angle((w, x, y, z), acceleration) > _OTHER_DIRECTION
            and _angle((x, y, z, w), acceleration) < _SAME_DIRECTION
        ):
            return Fault("imu", "imu/data: its quaternion is in the order w, x, y, z. Publish it as x, y, z, w")
        return None


def _angle(orientation: Sequence[float], acceleration: Sequence[float]) -> float:
    """Return the angle between up as the orientation has it, and as the accelerometer does."""
    if not 0 < math.hypot(*orientation) < math.inf:
        return math.nan
    along = -sum(a * b for a, b in zip(rotation.projected_gravity(*orientation), acceleration, strict=True))
    return math.acos(max(-1.0, min(along / math.hypot(*acceleration), 1.0)))
