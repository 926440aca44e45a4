"""Finds a sensor whose messages keep coming, but tell of an ever more distant past."""

import math
from collections import defaultdict

from thrust_rl_ros.inputs.sensors import Fault, Input
from thrust_rl_ros.inputs.sync import SensorSync
from thrust_rl_ros.messages.cdr import NANOSECONDS

_CLOCK_DRIFT = 1e-3  # Twice the fastest that NTP slews a clock.
_SECONDS_BORNE = 0.25  # Of a lag of over half the timeout.
_SECONDS_TO_RESTART = 1.0
_CLOCK_STEP = 0.02


class _Stamps:
    """One publisher's stamps. Their least age so far is the offset between its clock and ours."""

    def __init__(self) -> None:
        self._least_age = self._late_since = math.inf
        self._last_age = -math.inf
        self.has_stepped_back = False
        self._arrived, self._stamp = -math.inf, 0
        self.lag, self.is_behind, self.stands_still = 0.0, False, False

    def note(self, arrived: float, stamp: int, timeout: float, ros_offset: float) -> None:
        if arrived == self._arrived:
            return
        age, pause = arrived - stamp / NANOSECONDS, arrived - self._arrived
        # A driver that starts again may count from anywhere, unless it stamps with our own time.
        has_own_clock = abs(self._least_age + ros_offset) > timeout
        if pause > _SECONDS_TO_RESTART and has_own_clock:
            self._least_age, self._last_age = math.inf, -math.inf
        self.lag = age - self._least_age
        if self.lag < timeout / 2:
            # It takes two stamps, or a single one from the future would make all later ones look old.
            self._least_age = min(max(age, self._last_age), self._least_age + _CLOCK_DRIFT * pause)
            self._late_since, self.has_stepped_back = math.inf, False
        else:
            self._late_since = min(self._late_since, arrived)
            self.has_stepped_back |= has_own_clock and stamp < self._stamp  # No backlog does that.
        self._last_age = age
        self.is_behind = self.lag > timeout or arrived - self._late_since > _SECONDS_BORNE
        self.stands_still, self._arrived, self._stamp = stamp == self._stamp, arrived, stamp


class LaggingSensors:
    """The guard against a backlog. A stamp of zero says nothing, and neither does a constant offset."""

    def __init__(self, sync: SensorSync) -> None:
        self._sync = sync
        self._stamps: dict[tuple[Input, int], _Stamps] = defaultdict(_Stamps)
        self._ros_offset, self._stepped_at = math.nan, -math.inf
        self.fault: Fault | None = None

    def note_sample(self, ros_offset: float) -> None:
        """Renew `fault`. `ros_offset` is how far ROS time is ahead of the clock that dates the sensors (s)."""
        now, joints, self.fault = self._sync.now, self._sync.joints, None
        if abs(ros_offset - self._ros_offset) > _CLOCK_STEP:
            self._stepped_at = now
        self._ros_offset = ros_offset
        # When the system's clock is set, a driver's stamps may follow it.
        if now - self._stepped_at < joints.timeout:
            self._stamps.clear()
        for sensor in self._sync.sensors:
            stamps = sensor.stamps.tolist()
            if len(set(stamps)) == 1:
                self._note(sensor, 0, sensor.oldest_arrival(), stamps[0])
            else:
                for joint, dated in enumerate(zip(joints.arrivals.tolist(), stamps, strict=True)):
                    self._note(sensor, joint, *dated)

    def accept_clock_steps(self) -> None:
        """Take a driver's clock that was set back as it now is."""
        for key in [key for key, stamps in self._stamps.items() if stamps.has_stepped_back]:
            del self._stamps[key]
            self.fault = None

    def forget(self) -> None:
        """Start anew, after time has gone back."""
        self._stamps.clear()
        self._stepped_at, self.fault = -math.inf, None

    def _note(self, sensor: Input, part: int, arrived: float, stamp: int) -> None:
        if not stamp:
            return
        stamps = self._stamps[sensor, part]
        stamps.note(arrived, stamp, sensor.timeout, self._ros_offset)
        if stamps.is_behind and not self.fault:
            message = (
                "its stamps have fallen behind. Look for a backlog in its driver or the network. "
                "For a simulator, set use_sim_time"
            )
            if stamps.stands_still:
                message = "its stamps stand still. Check its driver, which must stamp each message anew or with zero"
            self.fault = Fault("lag", f"{sensor.topic}: {message}", f"{stamps.lag:.2f} s")
