"""The newest reading of each joint."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from thrust_rl_ros.contract.frames import LARGEST_SQUARE
from thrust_rl_ros.contract.spec import PolicySpec
from thrust_rl_ros.contract.state import RobotState
from thrust_rl_ros.inputs.sensors import LARGEST_VALUE, Fault, Input
from thrust_rl_ros.messages.cdr import stamp_of
from thrust_rl_ros.messages.decode import JointLayout, JointStateDecoder
from thrust_rl_ros.messages.topics import JOINT_STATE, JOINT_STATES_TOPIC
from thrust_rl_ros.utils.bounds import Bounds
from thrust_rl_ros.utils.errors import listed
from thrust_rl_ros.utils.types import Array

_LARGEST_FINITE = math.nextafter(LARGEST_VALUE, 0)


class _Route(NamedTuple):
    """Which of our `joints` a layout has. `indices` has their positions and velocities among its `doubles`.

    `doubles` are the arguments of np.frombuffer, and `absent` are the rows that the message leaves empty.
    """

    joints: Array | slice
    doubles: tuple[np.dtype, int, int]
    indices: Array
    absent: list[int]
    is_whole: bool
    has_first_joint: bool


class JointInput(Input):
    """The newest reading of each joint, found by name: in any order, among others, or from several publishers.

    `readings` (2, joints) are the last finite `position` (rad or m) and `velocity`. `held_position` is the last
    position within the range given to `hold_within`. `arrivals` and `changes` (joints,) say when each joint last came
    and last differed (s).
    """

    provides = ("joint_position", "joint_velocity")

    def __init__(self, spec: PolicySpec, timeout: float, needed: Array) -> None:
        """`needed` (2, joints) marks the positions and the velocities that must be measured."""
        self.names = spec.joint_names
        self.needed = needed
        self.arrivals, self.changes = np.empty((2, len(self.names)))
        # These set the pace. Others, such as an arm with a slow driver of its own, need only be fresh.
        self._driven = np.array(spec.joint_indices(spec.action_joints))
        super().__init__(JOINT_STATES_TOPIC, JOINT_STATE, "the policy", timeout, len(self.names))
        self._decode = JointStateDecoder()
        self._route_of = lru_cache(maxsize=64)(self._find_route)
        self.readings = np.array([spec.default_position, np.zeros(len(self.names))])
        self.position, self.velocity = self.readings
        self._usable = Bounds(*(np.full_like(self.readings, end) for end in (-_LARGEST_FINITE, _LARGEST_FINITE)))
        self._measured = self._usable.values
        self._measured[...] = math.nan
        self._measured_position = self._measured[0]
        self._differs = np.zeros(needed.shape, dtype=bool)
        self._position_differs, self._velocity_differs = self._differs
        self.is_finite = self._all_finite = np.ones(needed.shape, dtype=bool)
        self.held_position = np.where(needed[0], math.nan, spec.default_position)
        self.newest_stamp = 0
        self._last_names: tuple[str, ...] = ()

    def forget(self) -> None:
        super().forget()
        self.arrivals[:] = self.changes[:] = self._oldest = self.oldest_driven_arrival = -math.inf
        self.any_repeats = False

    def hold_within(self, low: Array, high: Array) -> None:
        """Let no reading outside a range become the held position, to which a driver would go at full force."""
        self._usable.low[0], self._usable.high[0] = np.maximum(low, -_LARGEST_FINITE), np.minimum(high, _LARGEST_FINITE)

    def store(self, data: bytes) -> int:
        layout = self._decode.layout(data)
        self._last_names = layout.names
        self._route = route = self._route_of(layout)
        self.stamps[route.joints] = stamp = stamp_of(data)
        if route.indices.size:
            self._measured[:, route.joints] = np.frombuffer(data, *route.doubles)[route.indices]
        for row in route.absent:
            self._measured[row, route.joints] = math.nan
        self.newest_stamp = stamp if route.is_whole else int(self.stamps[self.stamps.argmax()])
        return stamp

    def note_arrival(self, now: float) -> None:
        route, had_every_joint = self._route, self._oldest > -math.inf
        self.arrivals[route.joints] = self._oldest = self.oldest_driven_arrival = now
        # One joint sets the period, which would otherwise shrink with the number of publishers.
        if route.has_first_joint:
            super().note_arrival(now)
        if not route.is_whole:
            self._oldest, self.oldest_driven_arrival = _least(self.arrivals), _least(self.arrivals.take(self._driven))
        readings = self._usable_readings()
        np.not_equal(readings, self.readings, self._differs)
        self.readings[...] = readings
        changed = self._position_differs | self._velocity_differs
        self.changes[changed] = now
        if not had_every_joint:
            np.copyto(self.changes, self.arrivals, where=self.changes == -math.inf)
        all_changed = route.is_whole and 0 not in changed.tobytes()
        self.any_repeats = not all_changed and 1 in (self.arrivals > self.changes).tobytes()

    @property
    def sets_pace(self) -> bool:
        """Whether the last message has the joint that stands for a whole sample."""
        return self._route.has_first_joint

    def oldest_arrival(self) -> float:
        return self._oldest

    def known_velocity(self) -> Array:
        """Return the velocities, with 0 for a joint of which either reading is not measured."""
        known: Array = self.velocity
        return known if self.is_finite is self._all_finite else known * self.is_finite.all(axis=0)

    def problem(self, now: float) -> Fault | None:
        if now - self._oldest <= self.timeout:
            return self.flaw
        missing, stale = self.arrivals == -math.inf, now - self.arrivals > self.timeout
        if missing.any() and self._last_names:
            others = [name for name in self._last_names if name not in self.names]
            hint = f"; it has {listed(others)}" if others else ""
            advice = "Publish every joint under the policy's name for it"
            return Fault("absent", f"missing joint {self.chosen(missing)}{hint}. {advice}")
        if stale.all():
            return super().problem(now)
        return Fault(
            "stale", f"no message for over {self.timeout:g} s has joint {self.chosen(stale)}. Check its driver"
        )

    def fill(self, state: RobotState) -> None:
        state.joint_position, state.joint_velocity = self.position, self.velocity

    def chosen(self, mask: Array) -> str:
        """Return the names of the marked joints."""
        return listed([self.names[joint] for joint in np.flatnonzero(mask)])

    def _usable_readings(self) -> Array:
        """Renew `flaw`, `is_finite` and `held_position`, and return the readings with the last finite ones in gaps."""
        self.flaw, self.is_finite = None, self._all_finite
        measured, usable = self._measured_position, self._usable
        if usable.contains():
            self.held_position[...] = measured
            return self._measured
        np.copyto(self.held_position, measured, where=(measured >= usable.low[0]) & (measured <= usable.high[0]))
        if np.vdot(self._measured, self._measured) < LARGEST_SQUARE:
            return self._measured
        self.is_finite = np.abs(self._measured) < LARGEST_VALUE
        # Drivers give NaN for what they do not measure, which matters only if it is needed.
        missing = self.needed & ~self.is_finite
        if missing.any():
            field = 0 if missing[0].any() else 1
            what = f"the {('position', 'velocity')[field]} of {self.chosen(missing[field])}"
            self.flaw = Fault("values", f"{what} is absent or not finite. Check its driver")
        return np.where(self.is_finite, self._measured, self.readings)

    def _find_route(self, layout: JointLayout) -> _Route:
        index_of = {name: index for index, name in enumerate(layout.names)}
        ours = [joint for joint, name in enumerate(self.names) if name in index_of]
        theirs = np.array([index_of[self.names[joint]] for joint in ours], dtype=np.intp)
        # CDR aligns both arrays alike, so they lie in one run of doubles. An empty one borrows the other's place.
        fields = layout.arrays[:2]
        given = [start for count, start in fields if count]
        steps = np.array([(start - given[0]) // 8 for start in given], dtype=np.intp)
        doubles = (layout.dtype, int(steps[-1]) + len(layout.names), given[0]) if given else (layout.dtype, 0, 0)
        absent = [row for row, (count, _) in enumerate(fields) if not count]
        is_whole = len(ours) == len(self.names)
        joints = slice(None) if is_whole else np.array(ours, dtype=np.intp)
        return _Route(joints, doubles, steps[:, None] + theirs, absent, is_whole, self._driven[0] in ours)


def _least(times: Array) -> float:
    return float(times[times.argmin()])
