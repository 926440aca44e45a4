"""One clock for all of a bag's topics. Times are int64 nanoseconds.

Times are int64 arrays (messages,) in ns, and `rows` (messages,) index a topic's messages.
"""

from typing import NamedTuple

import numpy as np

from thrust_rl_ros.bags.read.contents import Messages
from thrust_rl_ros.messages.cdr import NANOSECONDS
from thrust_rl_ros.utils.types import Array

ABSENT = -1
_LAG_BORNE = NANOSECONDS // 200
_LEAST_BLOCK = 10
_MOST_SHIFT = 2**61  # Any stamp, and the difference of two, then fits an int64.


class Series(NamedTuple):
    """Some of a topic's messages in the order of their `times`. `rows` are their places in the topic."""

    times: Array
    rows: Array

    def newest(self, times: Array, max_age: float) -> tuple[Array, Array]:
        """Return the row of the newest message at or before each time, or ABSENT, and that message's time."""
        if not len(self.times):
            return np.full(len(times), ABSENT), times
        places = np.searchsorted(self.times, times, side="right") - 1
        found = self.times[places]
        return np.where((places >= 0) & (times - found <= max_age), self.rows[places], ABSENT), found

    @property
    def period(self) -> float:
        """The usual time between two messages. Bursts and gaps do not move it."""
        span = min(20, len(self.times) - 1)
        return float(np.median(self.times[span:] - self.times[:-span])) / span if span > 0 else 0.0


class Clock:
    """The stamps of one publisher, without their jumps back; or its receive times, if it has no stamps of use.

    `notes` says which topics could not be dated by their own stamps.
    """

    def __init__(self, topic: Messages, rows: Array, max_gap: int) -> None:
        self.notes: list[str] = []
        self._max_gap = max_gap
        self._is_stamped = _has_stamps(topic, rows)
        if self._is_stamped and _is_erratic(topic, rows, max_gap):
            self._is_stamped = False
            self.notes.append(f"the stamps of {topic.name} jump about, so time is that at which it was received")
        if self._is_stamped:
            assert topic.stamps is not None
            rows = rows[topic.stamps[rows] != 0]
            stamps = topic.stamps[rows]
            # What follows a jump back is another run, so a gap is put before it.
            steps = np.diff(stamps, prepend=stamps[0])
            self._shifts = np.cumsum(np.where(steps < -max_gap, 2 * max_gap - steps, 0))
            self._times = np.maximum.accumulate(_apart(stamps + self._shifts))
            if jumps := np.count_nonzero(steps < -max_gap):
                self.notes.append(f"the stamps of {topic.name} jump back {jumps} times, and each jump counts as a gap")
        else:
            self._times, self._shifts = _apart(topic.received[rows]), np.zeros(len(rows), dtype=np.int64)
        self._received, self._order = topic.received[rows], topic.order[rows]

    def series(self, topic: Messages, rows: Array, is_sensor: bool = True) -> Series:
        """Date the messages of one publisher: by their stamps where those agree with this clock, else by arrival.

        In doubt a sensor is dated late and a command early, so that no command is given a sample from after it.
        """
        before = self._last_before(topic, rows)
        times = self._by_arrival(topic, rows, before)
        if _has_stamps(topic, rows):
            times, rows = self._by_stamp(topic, rows, times, self._shifts[np.maximum(before, 0)], is_sensor)
        elif topic.stamps is not None and len(rows) > 1:
            self._note(f"{topic.name} has no stamps that advance, so it is dated by when it was received")
        order = np.argsort(times, kind="stable")
        return Series(times[order], rows[order])

    def arrivals(self, topic: Messages, rows: Array) -> Array:
        """Return this clock's reading when each of these messages was received."""
        return self._by_arrival(topic, rows, self._last_before(topic, rows))

    def _last_before(self, topic: Messages, rows: Array) -> Array:
        return np.searchsorted(self._order, topic.order[rows], side="right") - 1

    def _by_arrival(self, topic: Messages, rows: Array, before: Array) -> Array:
        """Interpolate between the two samples around each arrival, so that clocks may drift as they like."""
        last = len(self._times) - 1
        start, end = np.maximum(before, 0), np.minimum(before + 1, last)
        elapsed, span = topic.received[rows] - self._received[start], self._times[end] - self._times[start]
        share = elapsed / np.maximum(self._received[end] - self._received[start], 1)
        # A nanosecond for each message keeps those that were received at one time in their order.
        place, places = topic.order[rows] - self._order[start], self._order[end] - self._order[start]
        within = np.clip((share * (span - places)).astype(np.int64) + place, 0, np.maximum(span - 1, 0))
        times: Array = self._times[start] + np.where(start == end, elapsed + place, within)
        return times

    def _by_stamp(
        self, topic: Messages, rows: Array, arrivals: Array, shifts: Array, is_sensor: bool
    ) -> tuple[Array, Array]:
        """Return times and rows, less the messages whose stamps cannot be believed."""
        assert topic.stamps is not None
        own = topic.stamps[rows]
        is_stamped, stamps = own != 0, _apart(own + shifts)
        early, usual, late = np.quantile((arrivals - stamps)[is_stamped], [0.1, 0.5, 0.9], method="lower").tolist()
        if self._is_stamped and len(rows) > 1 and max(late - early, abs(usual)) > self._max_gap:
            self._note(f"{topic.name} is stamped by another clock, so it is dated by when it was received")
        if late - early > self._max_gap:
            return arrivals, rows
        # A command that is always ahead of the joint states was sent before those came, unless it has their stamps.
        is_ahead = late < 0 and not is_sensor and np.isin(stamps, self._times).mean() < 0.5
        if abs(usual) > self._max_gap or is_ahead:
            stamps += usual
        times = np.where(is_stamped, stamps, arrivals)
        if is_sensor:
            times += _standing_lag(times, arrivals - times)
            is_believed = arrivals - times <= self._max_gap
        else:
            # Of commands with one stamp, only the first answers the sample that has it.
            times = np.where(np.diff(own, prepend=0) == 0, np.maximum(times, arrivals), times)
            is_believed = times - arrivals <= self._max_gap
        times, rows = times[is_believed], rows[is_believed]
        is_in_order = times - np.minimum.accumulate(times[::-1])[::-1] <= self._max_gap
        return times[is_in_order], rows[is_in_order]

    def _note(self, note: str) -> None:
        if note not in self.notes:
            self.notes.append(note)


def _has_stamps(topic: Messages, rows: Array) -> bool:
    """Simulation time may begin at zero, so the topic is judged, and not one message."""
    if topic.stamps is None:
        return False
    stamps = topic.stamps[rows]
    stamps = stamps[stamps != 0]
    return bool(2 * len(stamps) > len(rows) and (len(rows) == 1 or stamps.min() < stamps.max()))


def _is_erratic(topic: Messages, rows: Array, max_gap: int) -> bool:
    """A simulation is reset now and then. Stamps that jump back all the time, or by ages, are no clock."""
    assert topic.stamps is not None
    stamps = topic.stamps[rows]
    steps = np.diff(stamps[stamps != 0])
    jumps = steps[steps < -max_gap]
    return bool(len(jumps) > max(1, len(steps) / 4) or -jumps.sum(dtype=np.float64) > _MOST_SHIFT)


def _standing_lag(times: Array, lags: Array) -> Array:
    """A sensor that comes late for a whole second may have a clock that is behind, and would tell the future."""
    size = min(max(int(NANOSECONDS / max(Series(times, times).period, 1.0)), _LEAST_BLOCK), len(lags))
    starts = np.minimum(np.arange(0, len(lags), size), len(lags) - size)
    least, usual = np.quantile(lags[starts[:, None] + np.arange(size)], [0.1, 0.5], axis=1, method="lower")
    return np.repeat(np.where(least > _LAG_BORNE, usual, 0), size)[: len(lags)]


def _apart(times: Array) -> Array:
    """Put equal times a nanosecond apart. Under a coarse clock, the later of them is still the future."""
    places = np.arange(len(times))
    firsts = np.maximum.accumulate(np.where(np.diff(times, prepend=times[:1]) != 0, places, 0))
    apart: Array = times + places - firsts
    return apart
