"""Compares the gyro with the change in orientation, to find wrong units, axes or signs."""

import math
from collections import deque
from collections.abc import Sequence
from operator import mul
from typing import NamedTuple

from thrust_rl_ros.utils import rotation

_WINDOW = 0.1
_WINDOWS_KEPT = 10
_SECONDS_KEPT = 3.0
# Turns (rad):
_TELLING_BY_GYRO = 0.02  # in a window, well above a gyro's bias;
_TELLING_BY_ORIENTATION = 0.08  # in a window, well above the noise of an orientation filter;
_PLAIN_TURN = 0.15  # and over all windows that are kept.
_MISSING_SHARE = 0.65  # A filter's lag hides some of a quick turn.
_DEVIATIONS = 3.5
_STEADY = 0.8
_FAR_MORE = 5.0  # Degrees give 57, but noise swells the orientation's part.
_FIXED_HEADING = 0.01
_JUMP = 0.2
_WILD_TURN = 0.3
_WILD_WINDOWS = 2


class _Evidence(NamedTuple):
    """One window, about one axis. One sensor saw a `turn`, of which the other is `missing` some."""

    time: float
    turn: float
    missing: float
    squares: float


class GyroCheck:
    """A check that the gyro and the orientation tell of the same turns.

    `finding` is sure, and stands until further turns contradict it: a robot at rest shows nothing.
    """

    def __init__(self) -> None:
        self._time = self._began = -math.inf
        self._is_frozen = False
        self.forget()

    def forget(self) -> None:
        """Drop all evidence."""
        self._evidence = [deque[_Evidence](maxlen=_WINDOWS_KEPT) for _ in range(3)]
        self._is_wrong, self._wild_windows = [False] * 3, 0
        self._is_in_degrees = False
        self.interrupt()

    def interrupt(self) -> None:
        """Compare nothing across a gap."""
        self._orientation: Sequence[float] = ()
        self._steps: list[tuple[list[float], list[float]]] = []

    def note(self, now: float, orientation: Sequence[float], mean_gyro: Sequence[float]) -> None:
        """Take an orientation, and the gyro's mean since the last. Both are in the body frame."""
        last, seconds, was_frozen = self._orientation, now - self._time, self._is_frozen
        self._time, self._orientation, self._is_frozen = now, orientation, orientation == last
        *axis, cosine = rotation.multiply(rotation.inverse(last or orientation), orientation)
        by_orientation = [math.copysign(2.0, cosine) * part for part in axis]
        by_gyro = [seconds * rate for rate in mean_gyro]
        # An orientation that freezes or jumps says nothing of the gyro, and would pass for noise long after.
        if not last or was_frozen or self._is_frozen or math.hypot(*by_orientation) > math.hypot(*by_gyro) + _JUMP:
            self._steps, self._began = [], now
            return
        self._steps.append((by_gyro, by_orientation))
        if now - self._began >= _WINDOW - seconds / 2:
            self._judge_window(now)
            self._steps, self._began = [], now

    @property
    def finding(self) -> str:
        """What is wrong with the gyro, or nothing."""
        if self._is_in_degrees:
            return "the gyro reads far more than the change in orientation, as one in degrees would. Publish rad/s"
        if not any(self._is_wrong):
            return ""
        axes = " and ".join(axis for axis, is_wrong in zip("xyz", self._is_wrong, strict=True) if is_wrong)
        return (
            f"the gyro disagrees with the change in orientation about {axes}. Check its signs and units, that it is "
            "in the IMU's own frame, and that the quaternion is x, y, z, w"
        )

    def _judge_window(self, now: float) -> None:
        self._leave_out_unmeasured_heading()
        by_gyro, by_orientation = zip(*self._steps, strict=True)
        gyro_path, orientation_path = (sum(math.hypot(*step) for step in steps) for steps in (by_gyro, by_orientation))
        is_far_more = gyro_path > _FAR_MORE * orientation_path
        self._wild_windows = self._wild_windows + 1 if is_far_more and gyro_path > _WILD_TURN else 0
        self._is_in_degrees |= self._wild_windows >= _WILD_WINDOWS
        turns = [sum(parts) for parts in zip(*by_gyro, strict=True)]
        is_turning = max(map(abs, turns)) > _TELLING_BY_GYRO
        for axis, turn in enumerate(turns):
            differences = [gyro[axis] - turned[axis] for gyro, turned in self._steps]
            difference, squares = sum(differences), sum(each * each for each in differences)
            other = turn - difference
            # Noise and a compass make the orientation jump, and a compass also pulls on the heading of a robot at rest.
            is_steady = abs(difference) > _STEADY * math.sqrt(len(differences) * squares) and (axis < 2 or is_turning)
            if is_steady and abs(other) > max(_TELLING_BY_ORIENTATION, abs(turn) / (1 - _MISSING_SHARE)):
                self._weigh(axis, _Evidence(now, abs(other), abs(difference), squares), False)
            elif abs(turn) > _TELLING_BY_GYRO:
                self._weigh(
                    axis, _Evidence(now, abs(turn), math.copysign(1.0, turn) * difference, squares), is_far_more
                )

    def _leave_out_unmeasured_heading(self) -> None:
        """Some filters give only the tilt, which is all that most policies read."""
        down = rotation.projected_gravity(*self._orientation)
        about_down = [[sum(map(mul, turn, down)) for turn in step] for step in self._steps]
        by_gyro, by_orientation = (abs(sum(turns)) for turns in zip(*about_down, strict=True))
        if by_orientation < min(_FIXED_HEADING, by_gyro / _FAR_MORE):
            for step, parts in zip(self._steps, about_down, strict=True):
                for turn, part in zip(step, parts, strict=True):
                    turn[:] = [each - part * along for each, along in zip(turn, down, strict=True)]

    def _weigh(self, axis: int, newest: _Evidence, is_far_more: bool) -> None:
        kept = self._evidence[axis]
        kept.append(newest)
        while kept[0].time < newest.time - _SECONDS_KEPT:
            kept.popleft()
        _, turn, missing, squares = map(sum, zip(*kept, strict=True))
        if missing > max(_MISSING_SHARE * turn, _PLAIN_TURN, _DEVIATIONS * math.sqrt(squares)):
            self._is_wrong[axis] = True
            self._is_in_degrees |= is_far_more and missing < turn * (1 + 1 / _FAR_MORE)
        elif turn > _PLAIN_TURN and abs(missing) < (1 - _MISSING_SHARE) * turn:
            self._is_wrong[axis] = self._is_in_degrees = False
