"""The base's velocity: from the odometry topic, or else from the legs."""

import math

import numpy as np

from thrust_rl_ros.contract.leg_odometry import LegOdometry, reads_gravity
from thrust_rl_ros.inputs.joints import JointInput
from thrust_rl_ros.inputs.sensors import LARGEST_VALUE, Fault, ImuInput, OdometryInput
from thrust_rl_ros.messages.encode import OdometryEncoder

_SECONDS_FOR_THE_TOPIC = 1.0  # DDS may find its publisher later than that of the joints.
_SECONDS_AVERAGED = 0.2
_NO_GRAVITY = Fault(
    "values",
    "nothing comes, and the legs cannot stand in: the IMU's accelerometer does not read 9.8 m/s^2 upwards. "
    "Check its unit and its sign, and that gravity is left in",
)


class EstimatedOdometry(OdometryInput):
    """Once the topic has been heard it is the source for good, but the source never changes while `is_locked`.

    `message` is the newest estimate as an Odometry, for the recorder.
    """

    def __init__(
        self, needed_by: str, timeout: float, legs: LegOdometry, joints: JointInput, imu: ImuInput, takes_topic: bool
    ) -> None:
        self._legs, self._joints, self._imu, self._takes_topic = legs, joints, imu, takes_topic
        super().__init__(needed_by, timeout)
        self.is_estimated, self.is_locked, self.message = True, False, b""
        self._encode = OdometryEncoder("odom", "imu")
        imu.keep_accelerations()

    def forget(self) -> None:
        super().forget()
        self._legs.reset()
        self._began_at, self._upwards = math.inf, math.nan

    @property
    def is_listening(self) -> bool:
        return not self.is_estimated or (self._takes_topic and not self.is_locked)

    def store(self, data: bytes) -> int:
        stamp = super().store(data)
        if self.is_estimated:
            self.is_estimated = False
            self.forget()
        return stamp

    def prepare(self, now: float) -> None:
        joints, imu = self._joints, self._imu
        if not self.is_estimated or imu.flaw or min(imu.arrived, joints.oldest_arrival()) == -math.inf:
            return
        acceleration, seconds = imu.take_mean_acceleration(), now - self.arrived
        is_measured = acceleration.dot(acceleration) < LARGEST_VALUE
        acceleration = acceleration if is_measured else np.zeros(3)
        upwards, share = float(acceleration.dot(imu.up())), min(seconds / _SECONDS_AVERAGED, 1.0)
        self._upwards = upwards if share == 1 else self._upwards + share * (upwards - self._upwards)
        velocity = self._legs.update(seconds, joints.readings, imu.orientation(), imu.gyro(), acceleration)
        self.message = self._encode(joints.newest_stamp, 0.0, imu.orientation(), velocity, imu.gyro())
        super().store(self.message)
        self.note_arrival(now)
        self._began_at = min(self._began_at, now)
        if not joints.is_finite[:, self._legs.joints].all():
            self.flaw = Fault("values", "nothing comes, and the legs cannot stand in without their joints' velocities")
        elif not (is_measured and (self.is_locked or reads_gravity(self._upwards))):
            self.flaw = _NO_GRAVITY

    @property
    def is_settled(self) -> bool:
        """Whether the topic has had its time to appear."""
        return not self._takes_topic or self.arrived - self._began_at >= _SECONDS_FOR_THE_TOPIC

    def problem(self, now: float) -> Fault | None:
        if not self.is_estimated:
            return super().problem(now)
        if self.arrived == -math.inf or not self.is_settled:
            return Fault("absent", "no message yet. Without any, the legs stand in after a second of joints and IMU")
        return self.flaw
