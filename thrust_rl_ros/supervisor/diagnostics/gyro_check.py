"""Compares the gyro with the change in orientation, to find wrong units, axes or signs."""

import math
from collections import deque
from collections.abc import Sequence

import numpy as np

from thrust_rl_ros.utils import rotation

_WINDOW = 0.1
_WINDOWS_KEPT = 10
_TELLING_TURN = 0.1  # rad in a window: well above the noise of an orientation filter.
_ENOUGH_WINDOWS = 3  # One alone may be a compass that corrects the heading.
_FAR_MORE = 5.0  # Degrees give 57, but noise swells the orientation's part.


class GyroCheck:
    """A check that the gyro and the orientation tell of the same turns.

    `finding` stands until further turns contradict it: a robot at rest shows nothing.
    """

    def __init__(self, longest_gap: float) -> None:
        self._longest_gap = longest_gap
        self._telling: deque[tuple[bool, Sequence[float], Sequence[float]]] = deque(maxlen=_WINDOWS_KEPT)
        self._time = -math.inf
        self._orientation: Sequence[float] = ()
        self._gyro: Sequence[float] = ()
        self._began = self._time
        self._by_gyro = self._by_orientation = [0.0, 0.0, 0.0]

    def note(self, now: float, orientation: Sequence[float], gyro: Sequence[float]) -> None:
        """Take a sample, in the body frame."""
        step = now - self._time
        if 0 < step <= self._longest_gap:
            *axis, cosine = rotation.multiply(rotation.inverse(self._orientation), orientation)
            twice = math.copysign(2.0, cosine)
            turned = zip(self._by_gyro, self._gyro, gyro, strict=True)
            self._by_gyro = [sum_ + step * (before + after) / 2 for sum_, before, after in turned]
            self._by_orientation = [sum_ + twice * part for sum_, part in zip(self._by_orientation, axis, strict=True)]
            if now - self._began >= _WINDOW:
                self._judge_window()
                self._begin(now)
        else:
            self._begin(now)
        self._time, self._orientation, self._gyro = now, orientation, gyro

    @property
    def finding(self) -> str:
        """What is wrong with the gyro, or nothing."""
        wrong = [turns for disagrees, *turns in self._telling if disagrees]
        if len(wrong) < _ENOUGH_WINDOWS:
            return ""
        by_gyro, by_orientation = np.array(wrong).transpose(1, 0, 2)
        if np.linalg.norm(by_gyro) > _FAR_MORE * np.linalg.norm(by_orientation):
            return "the gyro reads far more than the change in orientation, as one in degrees would. Publish rad/s"
        axis = "xyz"[int(np.square(by_gyro - by_orientation).sum(axis=0).argmax())]
        return f"the gyro disagrees with the change in orientation, most about {axis}. Check its axes, signs and units"

    def _begin(self, now: float) -> None:
        self._began, self._by_gyro, self._by_orientation = now, [0.0] * 3, [0.0] * 3

    def _judge_window(self) -> None:
        turn = max(math.hypot(*self._by_gyro), math.hypot(*self._by_orientation))
        if turn > _TELLING_TURN:
            disagrees = math.dist(self._by_gyro, self._by_orientation) > max(_TELLING_TURN, turn / 2)
            self._telling.append((disagrees, self._by_gyro, self._by_orientation))
