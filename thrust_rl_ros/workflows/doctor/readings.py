"""The recent messages of a robot's joints and IMU, as arrays."""

import math
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from thrust_rl_ros.messages.cdr import NANOSECONDS, MalformedMessageError
from thrust_rl_ros.messages.decode import ImuDecoder, JointStateDecoder
from thrust_rl_ros.utils.types import Array

_MOST_KEPT = 100_000
_SECONDS_BETWEEN_LOOKS = 0.1
_SECONDS_TO_SETTLE, _SECONDS_FOR_A_MOTION = 1.0, 30.0
_RETURNED_SHARE = 0.4


class SensorSamples(NamedTuple):
    """`values` has a row for each of `times` (s)."""

    times: Array
    values: Array

    @property
    def rate(self) -> float:
        """In Hz."""
        return (len(self.times) - 1) / float(np.ptp(self.times)) if len(self.times) and np.ptp(self.times) else 0.0

    def integral(self, rates: Array, until: int) -> Array:
        """Return the sum over time of `rates`, which has a row for each sample, up to one of them."""
        result: Array = np.diff(self.times[: until + 1]) @ rates[1 : until + 1]
        return result


class Readings:
    """`wait` lets that many seconds pass, and meanwhile calls `add_joints` and `add_imu`."""

    def __init__(self, names: list[str], wait: Callable[[float], None]) -> None:
        self.names, self._wait = names, wait
        self.names_heard: dict[str, None] = {}
        self._newest = np.full((3, len(names)), math.nan)
        self._joints: deque[tuple[float, int, Array]] = deque(maxlen=_MOST_KEPT)
        self._imu: deque[tuple[float, int, Array]] = deque(maxlen=_MOST_KEPT)
        self._decode_joints, self._decode_imu = JointStateDecoder(), ImuDecoder()

    def add_joints(self, data: bytes, now: float) -> None:
        """Take a JointState. Of several publishers, that of the first joint which is heard sets the pace."""
        with suppress(MalformedMessageError):
            sample = self._decode_joints(data)
            self.names_heard |= dict.fromkeys(sample.names)
            for index, name in enumerate(sample.names):
                if name in self.names:
                    self._newest[:, self.names.index(name)] = [
                        row[index] if len(row) else math.nan for row in sample[2:]
                    ]
            if next((name for name in self.names if name in self.names_heard), None) in sample.names:
                self._joints.append((now, sample.stamp, self._newest.copy()))

    def add_imu(self, data: bytes, now: float) -> None:
        """Take an Imu."""
        with suppress(MalformedMessageError):
            stamp, values = self._decode_imu(data)
            self._imu.append((now, stamp, np.array(values)))

    def joints(self) -> SensorSamples:
        """Return positions, velocities and efforts (samples, 3, joints) since the last `listen`."""
        return _as_samples(self._joints)

    def imu(self) -> SensorSamples:
        """Likewise the values of ImuDecoder."""
        return _as_samples(self._imu)

    def listen(self, seconds: float = _SECONDS_TO_SETTLE) -> None:
        """Drop what has come, and take what comes in that time."""
        self._joints.clear()
        self._imu.clear()
        self._wait(seconds)

    def follow_motion(self, distances: Callable[[], Array], least: float) -> int | None:
        """Wait until something has gone out by `least` and come back. Return the sample at which it was furthest.

        `distances` gives how far each sample is from the start.
        """
        self.listen(0.0)
        for _ in range(round(_SECONDS_FOR_A_MOTION / _SECONDS_BETWEEN_LOOKS)):
            self._wait(_SECONDS_BETWEEN_LOOKS)
            path = np.nan_to_num(distances())
            if path.max(initial=0.0) > least and path[-1] < _RETURNED_SHARE * path.max():
                return int(path.argmax())
        return int(path.argmax()) if path.max(initial=0.0) > least else None


def _as_samples(messages: "deque[tuple[float, int, Array]]") -> SensorSamples:
    """Stamps say when a value was measured, if the driver sets them."""
    if not messages:
        return SensorSamples(np.zeros(0), np.zeros(0))
    arrivals, stamps, values = map(np.array, zip(*messages, strict=True))
    is_stamped = stamps.all() and stamps[-1] > stamps[0]
    return SensorSamples((stamps - stamps[0]) / NANOSECONDS if is_stamped else arrivals - arrivals[0], values)
